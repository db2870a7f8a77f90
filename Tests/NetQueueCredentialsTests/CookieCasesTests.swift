import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

/// The IETF http-state working group's parser cases, which are kept outside the project.
struct CookieCasesTests {
    private static let folder = ChildTest.variable("NETQUEUE_CONFORMANCE")

    @Test(.enabled(if: folder != nil, "NETQUEUE_CONFORMANCE names no folder"))
    func everyCasePasses() async throws {
        let file = try #require(try Files.read("\(Self.folder ?? "")/cookie-cases.json"))
        let cases = try #require(try JSON(parsing: file).array)
        #expect(cases.count == 153)
        for item in cases {
            let now = try Date(#require(item["now"].string), strategy: .iso8601)
            let lines = try #require(item["set_cookie"].array).map { Header(.setCookie, try #require($0.string)) }
            let server = FakeTransport { _ in RawResponse(status: 200, headers: Headers(lines)) }
            let jar = CookieJar(time: ManualClock(now: now))
            for url in ["set_url", "get_url"] { _ = try await jar.send(get(#require(item[url].string)), next: server) }
            #expect(server.requests.last?.headers[.cookie] == item["expected_cookie_header"].string, "\(item["id"])")
        }
    }
}
