import FoundationEssentials
import NetQueueCore
import NetQueueSystem

@testable import NetQueueCache
@testable import NetQueueCredentials

extension FuzzTarget {
    static let cacheControl = FuzzTarget(
        name: "cache-control",
        texts: [
            "public, max-age=60, stale-if-error=99999999999999999999", #"private="Set-Cookie, X-A", no-cache="a\"b""#,
            #"max-age=5;p=1, no-store=?0, x=(1 "a"), s-maxage="7""#, "max-stale, min-fresh=3,,only-if-cached",
        ]
    ) { text in
        let directives = Directives(cacheControl: text)
        for case let read? in [directives, Directives(targeted: text)] {
            for case let seconds? in [read.maxAge, read.sharedMaxAge, read.staleIfError, read.staleWhileRevalidate] {
                try require((0...1 << 31).contains(seconds), "a lifetime is too small to overflow a sum")
            }
        }
        try require(Directives(cacheControl: "no-store, " + text).noStore, "nothing undoes no-store")
        try require(Directives(cacheControl: "max-age=1, " + text).maxAge == 1, "the first lifetime counts")
        return directives != Directives()
    }

    static let cookies = FuzzTarget(name: "cookies") {
        [
            "id=7; Path=/; Domain=.shop.co.uk; Secure; Max-Age=9223372036854775807\nb=\"x, y\"",
            "__Host-a=1; Path=/; Secure\nold=1; Expires=Wed, 09-Jun-2100 10:18:14 GMT; Domain=co.uk",
            "# Netscape HTTP Cookie File\n#HttpOnly_.shop.co.uk\tTRUE\t/\tTRUE\t4102444800.5\tsession\tabc\n",
        ].map { Data($0.utf8) }
    } check: { data in
        let shop = try RawURL("https://www.shop.co.uk/a/b")
        let other = try RawURL("https://rival.co.uk/a/b")
        let now = Date(timeIntervalSince1970: 1_800_000_000)
        var jar = Cookies()
        jar.receive(data.split(separator: UInt8(ascii: "\n")).map { Data($0) }, from: shop, at: now)
        try require(jar.cookies(for: other, at: now).isEmpty, "a site cannot set another's cookies")

        for cookie in jar.cookies + ((try? Cookies(netscapeFile: data))?.cookies ?? []) {
            let breaksOut = (cookie.name + cookie.value).contains { "\r\n\0;".utf8.contains($0) }
            try require(!breaksOut, "a cookie cannot break out of its place in a header")
            var writer = RecordWriter(version: 1)
            writer.write(cookie)
            var reader = try RecordReader(writer.data, version: 1)
            try require(try reader.cookie() == cookie, "a stored cookie reads back")
        }
        return !jar.cookies.isEmpty
    }
}
