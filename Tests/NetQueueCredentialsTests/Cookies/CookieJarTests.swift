import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueStorage
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

struct CookieJarTests {
    private static let url = "https://www.shop.co.uk/a/b"

    private func header(of jar: CookieJar, for url: String = url) async throws -> String {
        try await jar.cookies(for: url).map { "\($0.name)=\($0.value)" }.joined(separator: "; ")
    }

    private static func storage(_ backend: String, in folder: String) throws -> any Storage {
        try backend == "file" ? FileStorage(path: folder) : SQLiteStorage(path: folder + "/jar.db")
    }

    @Test(arguments: [
        ("a=1", url, true), ("a=1", "https://shop.co.uk/a", false), ("a=1", "https://www.shop.co.uk/ab", false),
        ("a=1; Domain=.SHOP.co.uk", "https://api.shop.co.uk/a", true),
        ("a=1; Domain=shop.co.uk", "https://myshop.co.uk/a", false),
        ("a=1; Domain=co.uk", url, false), ("a=1; Domain=other.co.uk", "https://other.co.uk/a", false),
        ("a=1; Secure", "http://www.shop.co.uk/a", false),
        ("__Secure-a=1", url, false), ("__Secure-a=1; Secure", url, true),
        ("__Host-a=1; Secure; Path=/", url, true), ("__Host-a=1; Secure", url, false),
        ("__host-a=1; Secure; Path=/; Domain=shop.co.uk", url, false),
        ("a=1; Expires=Wed, 09 Jun 2100 10:18:14 GMT", url, true),
        ("a=1; Expires=Sunday, 06-Nov-94 08:49:37 GMT", url, false),
        ("a=1; Expires=Sun Nov  6 08:49:37 1994", url, false),
        ("a=1; Expires=31 Feb 1994 00:00:00", url, true), ("a=1; Max-Age=99999999999999999999999", url, true),
        ("a=1; Max-Age=60; Expires=1 Jan 1970 0:0:0", url, true), ("a=1; Max-Age=-1", url, false),
        ("a=\u{1}", url, false), ("a=" + String(repeating: "x", count: 4096), url, false),
    ])
    func scope(line: String, url: String, isSent: Bool) async throws {
        let jar = CookieJar()
        try await jar.setCookie(line, from: Self.url)
        #expect(try await jar.cookies(for: url).count == (isSent ? 1 : 0))
    }

    @Test func plainHTTPCannotTouchASecureCookie() async throws {
        let jar = CookieJar()
        try await jar.setCookie("a=good; Secure; Path=/", from: Self.url)
        for line in ["a=bad; Path=/", "a=bad; Domain=shop.co.uk", "a=; Max-Age=0; Path=/", "b=bad; Secure"] {
            try await jar.setCookie(line, from: "http://www.shop.co.uk/a/b")
        }
        #expect(try await header(of: jar) == "a=good")
    }

    @Test func cookiesExpire() async throws {
        let clock = ManualClock()
        let jar = CookieJar(time: clock)
        try await jar.setCookie("a=1; Max-Age=60", from: Self.url)
        clock.advance(by: .seconds(59))
        #expect(try await header(of: jar) == "a=1")
        clock.advance(by: .seconds(1))
        #expect(try await header(of: jar) == "")
    }

    @Test func aFloodFromOneSiteEvictsOnlyItsOwn() async throws {
        let jar = CookieJar()
        try await jar.setCookie("login=1", from: Self.url)
        let flood = Headers((0..<400).map { Header(.setCookie, "c\($0)=1") })
        _ = try await jar.send(get(), next: FakeTransport { _ in RawResponse(status: 200, headers: flood) })
        let kept = try await jar.cookies(for: "https://shop.example/")
        #expect(kept.count == 180 && kept.last?.name == "c399")
        #expect(try await header(of: jar) == "login=1")
    }

    @Test func aLoginRedirectCarriesItsCookieAndHidesIt() async throws {
        let server = FakeTransport { request in
            request.url.path == "/login"
                ? RawResponse(status: 302, headers: [.location: "/home", .setCookie: "s=1", .setCookie: "own=jar"])
                : RawResponse(status: 200, headers: [.setCookie: "t=2"])
        }
        var request = try get("https://shop.example/login")
        request.headers[.cookie] = "own=caller"
        let response = try await RequestExecutor(redirects: .browsing, cookies: CookieJar(), transport: server).send(
            request)
        #expect(server.requests.last?.headers[.cookie] == "own=caller; s=1")
        #expect(server.requests.last?.callerHeaders == [.cookie: "own=caller"])
        #expect(!response.headers.contains(.setCookie))
    }

    @Test func eachJarAndEachLoginIsItsOwnIdentity() async throws {
        let server = FakeTransport { _ in RawResponse(status: 200) }
        let jar = CookieJar()
        for sender in [jar, jar, CookieJar()] { _ = try await sender.send(get(), next: server) }
        server.answer { _ in
            try await jar.removeAll()
            return RawResponse(status: 200, headers: [.setCookie: "late=1"])
        }
        for _ in 0..<2 { _ = try await jar.send(get(), next: server) }
        let identities = server.requests.compactMap(\.identity)
        #expect(identities.count == 5 && Set(identities).count == 3)
        #expect(try await jar.cookies(for: "https://shop.example/").isEmpty)
    }

    @Test func aDamagedJarSendsNothing() async throws {
        let storage = TransientStorage()
        await storage.write(Data("junk".utf8), for: "cookies/default")
        let server = FakeTransport { _ in RawResponse(status: 200) }
        let error = await #expect(throws: RequestError.self) {
            try await CookieJar(storage: storage).send(get(), next: server)
        }
        #expect(error?.message.contains("damaged") == true && server.requests.isEmpty)

        let jar = CookieJar(storage: storage)
        let direct = await #expect(throws: StorageError.self) { try await jar.cookies(for: "https://shop.example/") }
        #expect(direct?.kind == .damaged)
        try await jar.removeAll()
        #expect(try await jar.send(get(), next: server).status == 200)
    }

    @Test(arguments: ["file", "sqlite"])
    func processesShareAJarAndADeletionLasts(backend: String) async throws {
        let folder = try TemporaryFolder()
        try await withThrowingTaskGroup { group in
            for line in ["a=1", "b=2", "none"] {
                let environment = ["NETQUEUE_TEST_JAR": folder.path, "BACKEND": backend, "LINE": line]
                group.addTask { try await ChildTest.run("setsACookieInAChild", environment: environment) }
            }
            try await group.waitForAll()
        }
        let open = { CookieJar(storage: try Self.storage(backend, in: folder.path)) }
        #expect(try await ["a=1; b=2", "b=2; a=1"].contains(header(of: open())))
        try await open().setCookie("a=; Max-Age=0", from: Self.url)
        #expect(try await header(of: open()) == "b=2")
    }

    @Test(.enabled(if: ChildTest.variable("NETQUEUE_TEST_JAR") != nil, "run by processesShareAJarAndADeletionLasts"))
    func setsACookieInAChild() async throws {
        let variable = { try #require(ChildTest.variable($0)) }
        let jar = try CookieJar(storage: Self.storage(variable("BACKEND"), in: variable("NETQUEUE_TEST_JAR")))
        try await jar.setCookie(variable("LINE"), from: Self.url)
    }

    private static let cookieFile = """
        # Netscape HTTP Cookie File

        #HttpOnly_.shop.co.uk\tTRUE\t/\tTRUE\t4102444800.5\tsession\tabc def
        www.shop.co.uk:8080\tFALSE\t/\tFALSE\t\tempty\t
        www.shop.co.uk\tFALSE\t/\tFALSE\t1\told\tgone
        shop.co.uk\tFALSE\t/\tFALSE\t0\tparent\tonly

        """

    @Test(arguments: [
        Data(cookieFile.utf8), Data(("\u{FEFF}" + cookieFile.replacing("\n", with: "\r\n")).utf8),
        Data(cookieFile.replacing("\n", with: "\r").utf8),
        Data(cookieFile.replacing("4102444800.5", with: "4.1024448E+09").utf8),
        Data(cookieFile.replacing("\t\t", with: "\t0\t").replacing("\t", with: "    ").utf8),
        Data(("\u{FEFF}" + cookieFile).utf16.flatMap { [UInt8($0 & 255), UInt8($0 >> 8)] }),
    ])
    func aCookieFileImportsHoweverItWasSaved(file: Data) async throws {
        let jar = CookieJar()
        try await jar.importCookies(from: file)
        #expect(try await header(of: jar) == "session=abc def; empty=")
    }

    @Test(arguments: [
        "a=hunter2", "shop.example\tYES\t/\tFALSE\t0\ta\thunter2", "shop.example\tTRUE\t/\tFALSE\tsoon\ta\thunter2",
        "shop.example\tTRUE\t/\tFALSE\t4.102.444.800\ta\thunter2", "shop.example\tTRUE\t/\tFALSE\t0\ta\tb\thunter2",
    ])
    func aBadLineIsNamedAndNothingIsImported(line: String) async throws {
        let jar = CookieJar()
        let error = await #expect(throws: InputError.self) {
            try await jar.importCookies(from: Data((Self.cookieFile + line).utf8))
        }
        #expect(error?.description.hasPrefix("line 7 ") == true && error?.description.contains("hunter2") == false)
        #expect(try await header(of: jar) == "")
    }
}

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
