import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire
import Testing

@testable import NetQueueCommand

/// What cannot be compared with real curl on loopback, as Tests/EndToEnd/test_curl_parity.py does with the rest.
@Suite struct CurlTests {
    @Test(arguments: [
        ("https://shop.example/a/b", ["path=4", "secure=3", "exact=1", "wide=2"]),
        ("http://shop.example/ab", ["exact=1", "wide=2"]),
        ("https://eu.shop.example/", ["wide=2"]),
        ("https://myshop.example/", []),
    ])
    func cookiesGoOnlyWhereTheyBelong(url: String, pairs: [String]) throws {
        var file = CookieFile()
        for line in [
            "shop.example FALSE / FALSE 0 exact 1", ".shop.example TRUE / FALSE 0 wide 2",
            "shop.example FALSE / TRUE 0 secure 3", "shop.example FALSE /a FALSE 0 path 4",
            "shop.example FALSE / FALSE 1 expired 5",
        ] {
            file.add(line: line.fields(separatedBy: " ").joined(separator: "\t"), now: now)
        }
        #expect(file.pairs(for: try RawURL(url)) == pairs)
    }

    @Test func aBodyThatOutgrowsMemoryCanBeReadTwice() async throws {
        var builder = BodyBuilder()
        let pieces = (0..<5).map { Data(repeating: UInt8($0), count: BodyBuilder.memoryLimit * 2 / 3) }
        for piece in pieces { try builder.append(piece) }
        let body = builder.body
        #expect(body.data == nil)
        for _ in 1...2 { #expect(try await body.collect(upTo: .max) == pieces.reduce(Data(), +)) }
    }

    @Test func aRedirectToAnotherOriginCarriesNoSecret() throws {
        var request = NewJob(
            .get, try JobTarget(parsing: "https://shop.example/a"), headers: ["X-Key": "secret", .accept: "*/*"])
        request.options.credential = "shop"
        try request.redirect(to: "/b")
        #expect(request.headers.count == 2 && request.options.credential == "shop")
        try request.redirect(to: "https://cdn.example/c")
        #expect(request.headers == [.accept: "*/*"] && request.options.credential == nil)
    }
}
