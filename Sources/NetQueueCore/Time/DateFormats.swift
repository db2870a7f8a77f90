import FoundationEssentials
import Glibc

/// A Gregorian date and time of day in UTC, through which HTTP, cookie and RFC 3339 dates are read and written.
///
/// It uses the C library, because Foundation's calendar and `ISO8601FormatStyle` are Julian before 1582.
package struct CivilTime {
    /// The C locale, so that an app's `setlocale` cannot translate the names of days and months. It is immutable.
    nonisolated(unsafe) private static let locale = newlocale(0, "C", nil)

    private var fields = tm()

    package init(year: Int, month: Int, day: Int, hour: Int, minute: Int, second: Int) {
        fields.tm_year = Int32(clamping: year - 1900)
        fields.tm_mon = Int32(clamping: month - 1)
        fields.tm_mday = Int32(clamping: day)
        fields.tm_hour = Int32(clamping: hour)
        fields.tm_min = Int32(clamping: minute)
        fields.tm_sec = Int32(clamping: second == 60 ? 59 : second)
    }

    package init(_ date: Date) {
        var seconds = Int((Double(date.milliseconds) / 1000).rounded(.down))
        gmtime_r(&seconds, &fields)
    }

    /// The date, or nil if the calendar has no such day or time. A leap second counts as the second before it.
    package var date: Date? {
        guard (1...9999).contains(Int(fields.tm_year) + 1900) else { return nil }
        // `timegm` carries a field that is out of range into the next one, so a change shows invalid input.
        var normal = fields
        let seconds = timegm(&normal)
        let isValid =
            (normal.tm_mon, normal.tm_mday, normal.tm_hour, normal.tm_min, normal.tm_sec)
            == (fields.tm_mon, fields.tm_mday, fields.tm_hour, fields.tm_min, fields.tm_sec)
        return isValid ? Date(timeIntervalSince1970: Double(seconds)) : nil
    }

    /// The time of day, as "09:05:00".
    package var clock: String { formatted("%T") }

    /// ISO 8601's basic format, as "20260131T090500Z".
    package var basicFormat: String { formatted("%04Y%m%dT%H%M%SZ") }

    /// Formats with a `strftime` pattern that gives fewer than 32 bytes.
    fileprivate func formatted(_ pattern: String) -> String {
        var fields = fields
        return String(unsafeUninitializedCapacity: 32) { text in
            guard let start = UnsafeMutableRawPointer(text.baseAddress), let locale = Self.locale else { return 0 }
            return strftime_l(start.assumingMemoryBound(to: CChar.self), text.count, pattern, &fields, locale)
        }
    }
}

extension Int {
    /// The number with zeros in front, up to `width` digits.
    package func padded(_ width: Int) -> String {
        let digits = String(self)
        return String(repeating: "0", count: Swift.max(0, width - digits.utf8.count)) + digits
    }
}

/// The dates in HTTP headers (RFC 9110, section 5.6.7).
package enum HTTPDate {
    package static let months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
    private static let weekdays = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

    /// Writes the preferred form, "Sun, 06 Nov 1994 08:49:37 GMT".
    package static func format(_ date: Date) -> String { CivilTime(date).formatted("%a, %d %b %04Y %T GMT") }

    /// Reads the three forms that the RFC allows, in any case, and nothing looser.
    package static func parse(_ text: String) -> Date? {
        let words = text.trimmed.fields(separatedBy: " ")
        guard let first = words.first, weekdays.contains(where: { first.prefix(3).equalsIgnoringCase($0) })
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

/// The timestamps of the socket API, exports, logs and `--at`.
package enum RFC3339 {
    /// Writes UTC to the millisecond, as "2026-01-31T09:05:00.250Z".
    package static func format(_ date: Date) -> String {
        let fraction = (date.milliseconds % 1000 + 1000) % 1000
        return CivilTime(date).formatted("%04Y-%m-%dT%T.\(fraction.padded(3))Z")
    }

    /// Reads a date, a time whose seconds are optional, and a zone, which is required since a guess could be hours off.
    ///
    /// `ISO8601FormatStyle` accepts 30 February and trailing text, and refuses `t`, `z`, a space and long fractions.
    package static func parse(_ text: String) throws(InputError) -> Date {
        var scanner = Scanner(rest: Array(text.utf8.trimmed)[...])
        guard let date = scanner.timestamp(), scanner.rest.isEmpty else {
            throw InputError("\(text.quoted) is not a time with a zone, such as 2026-01-31T09:00:00Z or …09:00+01:00")
        }
        return date
    }

    private struct Scanner {
        var rest: ArraySlice<UInt8>

        mutating func timestamp() -> Date? {
            guard let year = number(4), skip("-"), let month = number(2), skip("-"), let day = number(2), skip("Tt "),
                let hour = number(2), skip(":"), let minute = number(2), let second = skip(":") ? number(2) : 0,
                let fraction = skip(".") ? fraction() : 0, let offset = zoneOffset()
            else { return nil }
            return CivilTime(year: year, month: month, day: day, hour: hour, minute: minute, second: second).date?
                .addingTimeInterval(fraction - Double(offset))
        }

        private mutating func zoneOffset() -> Int? {
            if skip("Zz") { return 0 }
            let sign = rest.first == UInt8(ascii: "-") ? -1 : 1
            guard skip("+-"), let hours = number(2), hours < 24 else { return nil }
            _ = skip(":")
            guard let minutes = number(2), minutes < 60 else { return nil }
            return sign * (hours * 3600 + minutes * 60)
        }

        private mutating func fraction() -> Double? {
            let digits = rest.prefix(while: \.isDigit)
            rest = rest.dropFirst(digits.count)
            return digits.isEmpty ? nil : Double("0." + String(decoding: digits, as: UTF8.self))
        }

        private mutating func number(_ width: Int) -> Int? {
            defer { rest = rest.dropFirst(width) }
            return rest.count >= width ? Int(digits: rest.prefix(width)) : nil
        }

        private mutating func skip(_ choices: String) -> Bool {
            guard let next = rest.first, choices.utf8.contains(next) else { return false }
            rest = rest.dropFirst()
            return true
        }
    }
}
