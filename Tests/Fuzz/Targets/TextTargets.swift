import FoundationEssentials
import NetQueueCore
import NetQueueJobs

@testable import NetQueueCredentials

extension FuzzTarget {
    static let dates = FuzzTarget(
        name: "dates",
        texts: [
            "Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994",
            "2024-02-29T23:59:59.999+01:00", "0001-01-01 00:00+01:00", "9999-12-31T23:59:59-05:00", "1 jan 70 0:0:0",
        ]
    ) { text in
        let http = HTTPDate.parse(text)
        let cookie = CookieDate.parse(Data(text.utf8))
        let rfc3339 = try? RFC3339.parse(text)
        for case let date? in [http, cookie] {
            try require(HTTPDate.parse(HTTPDate.format(date)) == date, "an HTTP date reads back")
        }
        if let rfc3339 {
            let again = try RFC3339.parse(RFC3339.format(rfc3339))
            try require(again.milliseconds == rfc3339.milliseconds, "a time reads back, within the calendar's ends")
        }
        return (http ?? cookie ?? rfc3339) != nil
    }

    static let durations = FuzzTarget(
        name: "durations", texts: ["250ms", "1.5 h", "1d2h30m", "36500d", "0", "10GiB", "1.5 mb", "1048575TiB"]
    ) { text in
        let duration = try? Duration(parsing: text)
        let size = try? Int(parsingSize: text)
        if let duration {
            try require(try Duration(parsing: duration.exactText) == duration, "a duration reads back")
            try require(try Duration(parsing: duration.roughText) <= duration, "its rough form rounds down")
        }
        if let size { try require(try Int(parsingSize: "\(size)B") == size && size >= 0, "a size reads back") }
        return duration != nil || size != nil
    }

    static let targets = FuzzTarget(
        name: "targets",
        texts: [
            "https://shop.example/api/a%2Fb?x=1+2#top", "http://[::1]:8080", "HTTP://Shop.Example:80?q", "shop:/a/b?c",
            "http://127.0.0.1/a/./../b", "//other.example/x", "../up?x",
        ]
    ) { text in
        func isOneWord(_ text: String) -> Bool { text.utf8.allSatisfy { $0 > 0x20 && $0 != 0x7F } }
        if let redirect = try? RawURL("https://shop.example/a/b?c").resolving(text) {
            try require(isOneWord(redirect.description), "a redirect cannot break out of a request line")
            try require(try RawURL(redirect.description) == redirect, "a redirect's URL reads back")
        }
        guard let target = try? JobTarget(parsing: text) else { return false }
        try require(isOneWord(target.description), "a target cannot break out of a request line")
        try require(target.path.utf8.first == UInt8(ascii: "/"), "a path starts with a slash")
        try require(try JobTarget(parsing: target.description) == target, "a target reads back")
        return true
    }

    static let json = FuzzTarget(name: "json") {
        [
            #"{"a": [1, -2.5e+30, true, null], "b": {"c": "\u00e9\ud83d\ude00\n\\"}}"#, "18446744073709551616",
            "[[],{}]",
            String(repeating: "[", count: Limits.jsonNesting) + String(repeating: "]", count: Limits.jsonNesting),
        ].map { Data($0.utf8) }
    } check: { data in
        let value = try? JSON(parsing: data)
        try require(((try? JSON.validate(data)) == nil) == (value == nil), "validating and parsing agree")
        guard let value else { return false }
        for isPretty in [false, true] {
            try require(try JSON(parsing: value.encoded(pretty: isPretty)) == value, "a value reads back")
        }
        for number in value.array ?? [value] {
            guard let whole = number.int else { continue }
            try require(number.double == Double(whole), "a whole number has one value")
        }
        return true
    }
}
