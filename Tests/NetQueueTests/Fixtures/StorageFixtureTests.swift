import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

/// What an app kept in each storage with an earlier release is all there: values, cookies, tokens and responses.
@Suite struct StorageFixtureTests {
    enum Backend: String, CaseIterable {
        case file, sqlite, encrypted
    }

    struct Account: Storable, Equatable {
        let label: String
        let visits: Int
    }

    let folder: TemporaryFolder
    let clock = ManualClock()
    let transport = FakeTransport()
    let longKey = String(repeating: "Long/É", count: 100)
    let catalogue = String(repeating: "0123456789", count: 30_000)

    init() throws { folder = try TemporaryFolder() }

    func open(_ backend: Backend) throws -> any Storage {
        let path = folder[backend.rawValue]
        return switch backend {
        case .file: try FileStorage(path: path)
        case .sqlite: try SQLiteStorage(path: path)
        case .encrypted: try EncryptedStorage(FileStorage(path: path), key: Data(0..<32))
        }
    }

    func credential(in storage: any Storage) throws -> Credential {
        var grant = try OAuth2(
            tokenURL: "https://auth.example/token", clientID: "till", clientSecret: "secret", refreshToken: "first",
            scope: "sales")
        grant.audience = "shop"
        return .oauth2(grant, storage: storage, time: clock)
    }

    /// A client for each way in which the cache tells callers apart.
    func people(in storage: any Storage) throws -> [String: Client] {
        let cache = ResponseCache(storage: storage, time: clock)
        let parts: [String: any RequestPart] = [
            "nobody": Parts(), "jar": CookieJar(storage: storage, name: "ada", time: clock),
            "oauth2": try credential(in: storage), "bearer": Auth.bearer("token"),
            "key": Auth.header("X-Token", "key"), "fixed": Credential.bearer("token"),
            "named": Credential.basic(user: "ada", password: "tea", name: "ada"),
        ]
        return try parts.mapValues { part in
            try transport.client {
                cache
                part
            }
        }
    }

    func products(in language: String) -> Request<String> { Request("products") { Header(.acceptLanguage, language) } }

    func serve(_ text: String) {
        let token = #"{"access_token": "granted", "refresh_token": "rotated", "expires_in": 3600}"#
        let headers: Headers = [.cacheControl: "max-age=600", .eTag: "\"1\"", "Vary": "Accept-Language"]
        transport.answer { RawResponse(status: 200, headers: headers, text: $0.url.target == "/token" ? token : text) }
    }

    @Test(.enabled(if: Fixture.isRecording)) func recordFixture() async throws {
        for storage in try Backend.allCases.map(open) {
            try await storage.write(Data(0...255), for: longKey)
            try await storage.store(Account(label: "ada", visits: 3))
            let jar = CookieJar(storage: storage, name: "ada", time: clock)
            for line in ["sid=1", "brief=2; Max-Age=3600", "wide=3; Domain=shop.example; Secure", "deep=4; Path=/api"] {
                try await jar.setCookie(line, from: "https://shop.example/")
            }
            let people = try people(in: storage)
            for (name, client) in people {
                for language in ["en", "fr"] {
                    serve("\(name) in \(language)")
                    #expect(try await client.response(for: products(in: language)).source == .network)
                }
            }
            // Encrypted, it would not compress.
            if storage is EncryptedStorage { continue }
            serve(catalogue)
            try await people["nobody"]?.send(Request<Void>("catalogue"))
        }
        try await Fixture("storages").record(folder)
    }

    func restore(_ fixture: Fixture, _ backend: Backend) async throws -> any Storage {
        try await fixture.restore(into: folder)
        clock.reboot(after: .seconds(100))
        return try open(backend)
    }

    @Test(arguments: try Fixture.all(named: "storages"), Backend.allCases)
    func values(fixture: Fixture, backend: Backend) async throws {
        let storage = try await restore(fixture, backend)
        #expect(try await storage.read(longKey) == Data(0...255))
        #expect(try await storage.entries(withPrefix: "Long") == [StorageEntry(key: longKey, size: 256)])
        #expect(try await storage.items(Account.self) == [Account(label: "ada", visits: 3)])
    }

    @Test(arguments: try Fixture.all(named: "storages"), Backend.allCases)
    func cookies(fixture: Fixture, backend: Backend) async throws {
        let jar = CookieJar(storage: try await restore(fixture, backend), name: "ada", time: clock)
        func sent(to url: String) async throws -> [String] { try await jar.cookies(for: url).map { "\($0)=\($1)" } }
        #expect(try await sent(to: "https://shop.example/api") == ["deep=4", "sid=1", "brief=2", "wide=3"])
        #expect(try await sent(to: "https://www.shop.example/") == ["wide=3"])
        clock.advance(by: .seconds(3600))
        #expect(try await sent(to: "http://shop.example/") == ["sid=1"])
    }

    @Test(arguments: try Fixture.all(named: "storages"), Backend.allCases)
    func tokens(fixture: Fixture, backend: Backend) async throws {
        let storage = try await restore(fixture, backend)
        let client = try transport.client { try credential(in: storage) }
        serve("")
        try await client.send(Request<Void>("me"))
        #expect(transport.requests.map { $0.headers[.authorization] } == ["Bearer granted"])
        clock.advance(by: .seconds(3600))
        try await client.send(Request<Void>("me"))
        let renewal = transport.requests.first { $0.url.target == "/token" }
        #expect(renewal?.body.text == "grant_type=refresh_token&refresh_token=rotated&scope=sales&audience=shop")
    }

    @Test(arguments: try Fixture.all(named: "storages"), Backend.allCases)
    func responses(fixture: Fixture, backend: Backend) async throws {
        let people = try people(in: await restore(fixture, backend))
        transport.goOffline()
        for (name, client) in people {
            for language in ["en", "fr"] {
                let response = try await client.response(for: products(in: language))
                #expect(response.value == "\(name) in \(language)")
                #expect(response.source == .cache && response.age == .seconds(100))
            }
        }
        if backend == .encrypted { return }
        #expect(try await people["nobody"]?.send(Request<String>("catalogue")) == catalogue)
    }
}
