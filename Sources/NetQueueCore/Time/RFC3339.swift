import FoundationEssentials

/// The times in the socket API and in `--at`.
package enum RFC3339 {
    /// Writes UTC to the millisecond, as "2026-01-31T09:05:00.250Z".
    package static func format(_ date: Date) -> String {
        let time = CivilTime(date)
        let fraction = (date.milliseconds % 1000 + 1000) % 1000
        return
            "\(time.year.padded(4))-\(time.month.padded(2))-\(time.day.padded(2))T\(time.clock).\(fraction.padded(3))Z"
    }

    /// Reads a date, a time whose seconds may be left out, and a zone. The zone is required: a guess could be hours off.
    package static func parse(_ text: String) throws(InputError) -> Date {
        var scanner = Scanner(rest: Array(text.utf8.trimmed)[...])
        guard let date = scanner.moment(), scanner.rest.isEmpty else {
            throw InputError("\(text.quoted) is not a time with a zone, such as 2026-01-31T09:00:00Z or …09:00+01:00")
        }
        return date
    }

    private struct Scanner {
        var rest: ArraySlice<UInt8>

        mutating func moment() -> Date? {
            guard let year = number(4), skip("-"), let month = number(2), skip("-"), let day = number(2), skip("Tt "),
                let hour = number(2), skip(":"), let minute = number(2), let second = skip(":") ? number(2) : 0,
                let fraction = skip(".") ? fraction() : 0, let offset = zone()
            else { return nil }
            return CivilTime(year: year, month: month, day: day, hour: hour, minute: minute, second: second).date?
                .addingTimeInterval(fraction - Double(offset))
        }

        private mutating func zone() -> Int? {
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
