import FoundationEssentials
import NetQueueCore

/// The forgiving date parser of RFC 6265, section 5.1.1.
enum CookieDate {
    static func parse(_ text: Data) -> Date? {
        var time: [Int]?
        var day: Int?
        var month: Int?
        var year: Int?
        for token in text.split(whereSeparator: isDelimiter) {
            if time == nil, let found = clock(in: token) {
                time = found
            } else if day == nil, let found = number(starting: token, digits: 1...2) {
                day = found
            } else if month == nil, let found = self.month(starting: token) {
                month = found
            } else if year == nil, let found = number(starting: token, digits: 2...4) {
                year = found + (found < 70 ? 2000 : found < 100 ? 1900 : 0)
            }
        }
        guard let time, let day, let month, let year, year >= 1601, time[2] < 60 else { return nil }
        return CivilTime(year: year, month: month, day: day, hour: time[0], minute: time[1], second: time[2]).date
    }

    private static func isDelimiter(_ byte: UInt8) -> Bool {
        byte == 9 || ((0x20...0x7E).contains(byte) && !byte.isAlphanumeric && byte != UInt8(ascii: ":"))
    }

    private static func number(starting token: Data, digits: ClosedRange<Int>) -> Int? {
        let start = token.prefix(while: \.isDigit)
        return digits.contains(start.count) ? Int(digits: start) : nil
    }

    private static func month(starting token: Data) -> Int? {
        let start = String(decoding: token.prefix(3), as: UTF8.self)
        return HTTPDate.months.firstIndex { $0.equalsIgnoringCase(start) }.map { $0 + 1 }
    }

    private static func clock(in token: Data) -> [Int]? {
        let fields = token.split(separator: UInt8(ascii: ":"), maxSplits: 2, omittingEmptySubsequences: false)
        let numbers = fields.compactMap { number(starting: $0, digits: 1...2) }
        return numbers.count == 3 && fields.dropLast().allSatisfy { $0.allSatisfy(\.isDigit) } ? numbers : nil
    }
}
