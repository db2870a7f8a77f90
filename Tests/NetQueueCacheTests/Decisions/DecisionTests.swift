import FoundationEssentials
import NetQueueCore
import Testing

@testable import NetQueueCache

private let noon = "Sun, 06 Nov 1994 12:00:00 GMT"

private func request(_ headers: Headers = [:], isShared: Bool = false) -> RawRequest {
    var request = RawRequest(
        .get, RawURL(origin: Origin(isSecure: true, host: "shop.test"), target: "/"), headers: headers)
    request.cacheRules.isShared = isShared
    return request
}

private func stored(_ headers: Headers, status: Int = 200, for request: RawRequest = request()) -> StoredResponse {
    let reading = ClockReading(wall: HTTPDate.parse(noon)?.milliseconds ?? 0, uptime: 0)
    var stored = StoredResponse(
        RawResponse(status: status, headers: headers), to: request, sent: reading, arrival: reading, salt: Data())
    stored.body = .inline(Data("0123456789".utf8))
    return stored
}

struct DecisionTests {
    @Test(
        arguments: [
            ([.cacheControl: "MAX-AGE=\"007\", max-age=9"], 7, 7),
            ([.cacheControl: "x=\"a, max-age=60\", max-age=1"], 1, 1),
            ([.cacheControl: "max-age=-5", "Expires": "Sun, 06 Nov 1994 13:00:00 GMT"], 0, 0),
            ([.cacheControl: "max-age=99999999999999999999999"], 1 << 31, 1 << 31),
            ([.cacheControl: "max-age=5, s-maxage=50"], 5, 50),
            (["Expires": "Sun, 06 Nov 1994 13:00:00 GMT"], 3600, 3600),
            (["Expires": "0", "Last-Modified": "Sun, 06 Nov 1994 11:00:00 GMT"], 0, 0),
            (["Last-Modified": "Sun, 06 Nov 1994 11:00:00 GMT"], 360, 360),
            ([.cacheControl: "max-age=5", "CDN-Cache-Control": "x;y=1, max-age=50"], 5, 50),
            ([.cacheControl: "max-age=5", "CDN-Cache-Control": "max-age=50, &"], 5, 5),
        ] as [(Headers, Int, Int)])
    func lifetimes(headers: Headers, whenPrivate: Int, whenShared: Int) {
        #expect(stored(headers).freshness.lifetime == whenPrivate)
        #expect(stored(headers, for: request(isShared: true)).freshness.lifetime == whenShared)
    }

    @Test(arguments: [("30, 5", 30), ("-1", 0), ("1.5", 0), ("99999999999999999999", 1 << 31)])
    func ages(value: String, seconds: Int) { #expect(stored(["Age": value]).age(at: .zero) == seconds) }

    @Test(
        arguments: [
            (200, "", [:], .sameIdentity, .allCallers),
            (200, "no-store", [:], .notStorable, .notStorable),
            (200, "no-store, must-understand", [:], .sameIdentity, .allCallers),
            (599, "max-age=9, must-understand", [:], .notStorable, .notStorable),
            (200, "max-age=9", [.cacheControl: "no-store"], .notStorable, .notStorable),
            (201, "", [:], .notStorable, .notStorable),
            (200, "private", [:], .sameIdentity, .notStorable),
            (200, "max-age=9", [.authorization: "a"], .sameIdentity, .fallbackOnly),
            (200, "public", [.authorization: "a"], .sameIdentity, .allCallers),
            (200, "max-age=9", ["X-API-Key": "a"], .sameIdentity, .sameIdentity),
            (200, "max-age=9", [.cookie: "a"], .sameIdentity, .allCallers),
            (200, "", [.cookie: "a"], .sameIdentity, .sameIdentity),
        ] as [(Int, String, Headers, Storability, Storability)])
    func storability(
        status: Int, cacheControl: String, asked: Headers, whenPrivate: Storability, whenShared: Storability
    ) {
        let response = RawResponse(status: status, headers: [.cacheControl: cacheControl])
        #expect(Storability(of: response, to: request(asked)) == whenPrivate)
        #expect(Storability(of: response, to: request(asked, isShared: true)) == whenShared)
    }

    @Test(
        arguments: [
            ("", "", 59, .serve), ("", "", 60, .forward(.stale)), ("no-cache", "", 0, .forward(.stale)),
            ("", "no-cache", 0, .forward(.request)), ("", "max-age=0", 0, .forward(.request)),
            ("immutable", "max-age=0", 9, .serve), ("", "min-fresh=30", 31, .forward(.request)),
            ("", "max-stale=10", 70, .serve), ("must-revalidate", "max-stale", 70, .forward(.stale)),
            ("stale-while-revalidate=10", "", 69, .serveAndRefresh),
            ("stale-while-revalidate=10", "", 70, .forward(.stale)),
        ] as [(String, String, Int, CacheStrategy)])
    func strategies(served: String, asked: String, age: Int, expected: CacheStrategy) {
        let response = stored([.cacheControl: "max-age=60, " + served])
        #expect(response.strategy(atAge: age, for: Directives(cacheControl: asked), policy: .standard) == expected)
    }

    @Test(arguments: [
        ("bytes=2-4", 206, 2..<5), ("bytes=8-", 206, 8..<10), ("bytes=-3", 206, 7..<10), ("bytes=-99", 206, 0..<10),
        ("bytes=9-99999999999999999999", 206, 9..<10), ("bytes=10-", 416, 0..<0), ("bytes=-0", 416, 0..<0),
        ("bytes=4-2", 200, 0..<10), ("bytes=0-1,4-5", 200, 0..<10), ("lines=1-2", 200, 0..<10),
    ])
    func ranges(range: String, status: Int, bytes: Range<Int>) {
        let constructed = ConstructedResponse(from: stored([:]), for: request(["Range": range]), age: 0, status: .hit)
        #expect(constructed.response.status == status && constructed.bytes == bytes)
    }

    @Test func aPartAnswersOnlyForWhatItHolds() {
        let part = stored(["Content-Range": "bytes 20-29/100"], status: 206)
        #expect(
            part.rangeSelection(for: request(["Range": "bytes=22-23"])) == .range(bytes: 2..<4, offset: 20, total: 100))
        #expect(part.rangeSelection(for: request(["Range": "bytes=25-30"])) == .missing)
        #expect(part.rangeSelection(for: request()) == .missing)
        let open = request(["Range": "bytes=20-"])
        #expect(stored(part.headers, status: 206, for: open).rangeSelection(for: open) == .whole)
    }

    @Test(
        arguments: [
            (["If-None-Match": "\"x\", W/\"1\""], 304), (["If-None-Match": "\"x\"", "If-Modified-Since": noon], 200),
            (["If-Modified-Since": noon], 304), (["If-Modified-Since": "Sun, 06 Nov 1994 11:00:00 GMT"], 200),
            (["Range": "bytes=0-1", "If-Range": "\"1\""], 206), (["Range": "bytes=0-1", "If-Range": "W/\"1\""], 200),
        ] as [(Headers, Int)])
    func conditions(asked: Headers, status: Int) {
        #expect(
            ConstructedResponse(from: stored([.eTag: "\"1\""]), for: request(asked), age: 0, status: .hit).response
                .status
                == status)
    }

    @Test(arguments: [("DE ,en", true), ("fr;q=0.5, de", true), ("fr, de", false), ("en", false)])
    func languagesMatchByMeaning(asked: String, matches: Bool) {
        let response = stored(
            ["Vary": "accept-language", "Content-Language": "de"], for: request([.acceptLanguage: "en, de"]))
        #expect(response.selector.matches(request([.acceptLanguage: asked]), salt: Data()) == matches)
    }
}
