import FoundationEssentials

/// The dates in HTTP headers (RFC 9110, section 5.6.7).
package enum HTTPDate {
    package static let months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
    private static let weekdays = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"]

    /// Writes the preferred form, "Sun, 06 Nov 1994 08:49:37 GMT".
    package static func format(_ date: Date) -> String {
        let time = CivilTime(date)
        let days = Int((Double(date.milliseconds) / 86_400_000).rounded(.down))
        let weekday = weekdays[(days % 7 + 7) % 7].prefix(3)
        return "\(weekday), \(time.day.padded(2)) \(months[time.month - 1]) \(time.year.padded(4)) \(time.clock) GMT"
    }

    /// Reads the three forms that the RFC allows, in any case, and nothing looser.
    package static func parse(_ text: String) -> Date? {
        let words = String(decoding: text.utf8.trimmed, as: UTF8.self).fields(separatedBy: " ")
        guard let first = words.first, weekdays.contains(where: { first.prefix(3).equalsIgnoringCase($0.prefix(3)) })
        else { return nil }
        let hasZone = first.hasSuffix(",") && words.last?.equalsIgnoringCase("GMT") == true

        switch words.count {
        case 6 where hasZone && first.utf8.count == 4:
            return date(year: number(words[3], digits: 4), month: words[2], day: words[1], clock: words[4])
        case 4 where hasZone:  // Sunday, 06-Nov-94 08:49:37 GMT
            let parts = words[1].fields(separatedBy: "-")
            guard parts.count == 3, let year = number(parts[2], digits: 2) else { return nil }
            return date(year: year + (year < 77 ? 2000 : 1900), month: parts[1], day: parts[0], clock: words[2])
        case 5 where first.utf8.count == 3:  // Wed Nov 16 08:49:37 1994
            return date(year: number(words[4], digits: 4), month: words[1], day: words[2], clock: words[3])
        case 6 where first.utf8.count == 3 && words[2].isEmpty:  // Sun Nov  6 08:49:37 1994
            return date(year: number(words[5], digits: 4), month: words[1], day: "0" + words[3], clock: words[4])
        default:
            return nil
        }
    }

    private static func date(year: Int?, month: String, day: String, clock: String) -> Date? {
        let time = clock.fields(separatedBy: ":").map { number($0, digits: 2) }
        guard let year, let month = months.firstIndex(where: { $0.equalsIgnoringCase(month) }),
            let day = number(day, digits: 2), time.count == 3,
            let hour = time[0], let minute = time[1], let second = time[2]
        else { return nil }
        return CivilTime(year: year, month: month + 1, day: day, hour: hour, minute: minute, second: second).date
    }

    private static func number(_ text: String, digits: Int) -> Int? {
        text.utf8.count == digits ? Int(digits: text.utf8) : nil
    }
}
