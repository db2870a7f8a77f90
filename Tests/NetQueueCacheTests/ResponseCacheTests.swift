import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueSystem
import NetQueueTesting
import Testing

struct ResponseCacheTests {
    @Test(arguments: Backend.allCases)
    func identitiesGetTheirOwnAndNoTokenIsStored(backend: Backend) async throws {
        let fixture = try CacheFixture(backend)
        fixture.server.answer { request in
            let name = request.headers.contains { $0.value.hasSuffix("SECRET-a") } ? "Ada" : "Bob"
            let headers: Headers = [.cacheControl: "max-age=60", .setCookie: "s=SECRET-c", "Vary": "X-Session"]
            return RawResponse(status: 200, headers: headers, text: name)
        }
        for isOnline in [true, false] {
            for name: Header.Name in [.authorization, .cookie, "x-api-key"] {
                #expect(try await fixture.get("/me?k=SECRET-q", [name: "SECRET-a", "X-Session": "SECRET-v"]) == "Ada")
                #expect(try await fixture.get("/me?k=SECRET-q", [name: "SECRET-b", "X-Session": "SECRET-v"]) == "Bob")
            }
            if isOnline { fixture.server.goOffline() }
            fixture.clock.advance(by: .seconds(100))
            fixture.restart()
        }
        await #expect(throws: RequestError.self) { try await fixture.get("/me?k=SECRET-q", ["X-Session": "SECRET-v"]) }

        let items = try await fixture.items()
        #expect(items.count == 6)
        for name in items {
            let value = try #require(await fixture.storage.read(name))
            #expect(!(name + String(decoding: value, as: UTF8.self)).contains("SECRET"))
        }
    }

    @Test(arguments: Backend.allCases)
    func aNotModifiedKeepsTheContentCoding(backend: Backend) async throws {
        let fixture = try CacheFixture(backend)
        fixture.serve("zipped", [.contentEncoding: "gzip", .eTag: "\"1\"", .cacheControl: "no-cache", "X-A": "1"])
        try await fixture.get()
        for answer: Headers in [[.eTag: "\"1\"", "X-A": "2"], [.contentEncoding: "br", .contentLength: "0"]] {
            fixture.restart()
            fixture.serve("", answer, status: 304)
            let response = try await fixture.send()
            #expect(fixture.server.requests.last?.headers["If-None-Match"] == "\"1\"")
            #expect(response.status == 200 && response.source == .revalidated)
            #expect(response.headers[.contentEncoding] == "gzip" && response.headers[.contentLength] == "6")
            #expect(response.headers["X-A"] == "2")
            #expect(try await response.text == "zipped")
        }
    }

    @Test(arguments: Backend.allCases)
    func everyLanguageIsKept(backend: Backend) async throws {
        let fixture = try CacheFixture(backend)
        fixture.server.answer { request in
            let headers: Headers = [.cacheControl: "max-age=60", "Vary": "Accept-Language"]
            return RawResponse(status: 200, headers: headers, text: request.headers[.acceptLanguage] ?? "")
        }
        for language in ["en", "fr", "en"] {
            #expect(try await fixture.get("/a", [.acceptLanguage: language]) == language)
        }
        #expect(fixture.fetches == 2)
        fixture.server.goOffline()
        fixture.clock.advance(by: .seconds(100))
        fixture.restart()
        for language in ["en", "fr"] { #expect(try await fixture.get("/a", [.acceptLanguage: language]) == language) }
    }

    @Test(arguments: Backend.allCases)
    func anExpiredEntryIsServedOfflineUnlessItForbidsThat(backend: Backend) async throws {
        let fixture = try CacheFixture(backend)
        let asTill: (inout RawRequest) -> Void = { $0.identity = Identity(name: "till") }
        fixture.serve("prices", [.cacheControl: "max-age=10"])
        try await fixture.get("/prices", change: asTill)
        fixture.serve("balance", [.cacheControl: "max-age=10, must-revalidate"])
        try await fixture.get("/balance", change: asTill)
        fixture.server.goOffline()
        fixture.clock.advance(by: .seconds(500))
        fixture.restart()

        let response = try await fixture.send(.get, "/prices", change: asTill)
        #expect(response.source == .stale && response.age == .seconds(500) && response.headers["Age"] == "500")
        #expect(response.headers["Cache-Status"] == "netqueue; hit; ttl=-490; detail=offline")
        #expect(try await response.text == "prices")
        await #expect(throws: RequestError.self) { try await fixture.get("/balance", change: asTill) }
        #expect(
            await fixture.cache.entries().entries.filter(\.isUsableOffline).map(\.url) == ["http://shop.test/prices"])
    }

    @Test func aJarsCookieMayRotateAndIsNeverReplayed() async throws {
        let fixture = try CacheFixture()
        let throughJar: (inout RawRequest) -> Void = {
            $0.identity = Identity(name: "jar")
            $0.callerHeaders = [:]
        }
        fixture.serve("mine", [.cacheControl: "max-age=60", .setCookie: "s=2", "Vary": "Cookie"])
        #expect(try await fixture.send(.get, "/a", [.cookie: "s=1"], change: throughJar).headers[.setCookie] == "s=2")
        let hit = try await fixture.send(.get, "/a", [.cookie: "s=1"], change: throughJar)
        #expect(hit.source == .cache && !hit.headers.contains(.setCookie))
        fixture.server.goOffline()
        #expect(try await fixture.get("/a", [.cookie: "s=2"], change: throughJar) == "mine")
    }

    @Test(arguments: [511, 302, 307])
    func aPortalCountsAsOutOfReach(status: Int) async throws {
        let fixture = try CacheFixture()
        fixture.serve("real")
        try await fixture.get()
        fixture.serve("log in", [.cacheControl: "max-age=600", .location: "http://portal.test/"], status: status)
        #expect(try await fixture.get() == "real")
        #expect(try await fixture.send(.get, "/b").status == status)
        _ = try await fixture.send(.post)
        #expect(await fixture.cache.entries().entries.map(\.status) == [200])
    }

    @Test func aWriteInvalidatesForEveryIdentityAndProcess() async throws {
        let fixture = try CacheFixture(.sqlite)
        let other = ResponseCache(storage: fixture.storage)
        await other.open()
        fixture.serve("old", [.cacheControl: "max-age=60"])
        for token in ["a", "b"] { try await fixture.get("/a", [.authorization: token]) }
        try await fixture.get("/b")

        fixture.serve("", status: 500)
        _ = try await fixture.send(.put)
        #expect(try await fixture.items().count == 3)
        fixture.serve("", status: 204)
        var job = RawRequest(.put, try RawURL("http://shop.test/a"))
        job.cachePolicy = .bypass
        _ = try await other.send(job, next: fixture.server)
        // An app's cache keeps the outdated copies, for offline use only, until their URL is deleted.
        fixture.restart()
        fixture.serve("new", [.cacheControl: "max-age=60"])
        for token in ["a", "b"] { #expect(try await fixture.get("/a", [.authorization: token]) == "new") }
        #expect(try await fixture.get("/b") == "old")
        job.method = .delete
        _ = try await other.send(job, next: fixture.server)
        #expect(try await fixture.items().count == 1)
    }

    @Test func offlinePathsOutlastNoStoreAndWrites() async throws {
        let fixture = try CacheFixture()
        let kept: (inout RawRequest) -> Void = { $0.cacheRules.keepsForOffline = true }
        for text in ["one", "two"] {
            fixture.serve(text, [.cacheControl: "no-store, max-age=60"])
            #expect(try await fixture.get(change: kept) == text)
        }
        _ = try await fixture.send(.post)
        fixture.server.goOffline()
        #expect(try await fixture.get(change: kept) == "two")
        await #expect(throws: RequestError.self) { try await fixture.get() }
    }

    @Test func ageIgnoresStepsOfTheWallClock() async throws {
        let fixture = try CacheFixture()
        fixture.serve("a", [.cacheControl: "max-age=60"])
        try await fixture.get()
        fixture.clock.setWallClock(to: fixture.clock.now - 86400)
        fixture.clock.advance(by: .seconds(30))
        fixture.restart()
        #expect(try await fixture.send().age == .seconds(30))
        fixture.clock.reboot(after: .seconds(1))
        fixture.restart()
        #expect(try await fixture.send().source == .network)
    }

    @Test func policiesChooseBetweenCopyAndServer() async throws {
        let fixture = try CacheFixture()
        fixture.serve("one", [.cacheControl: "max-age=60"])
        try await fixture.get()
        fixture.serve("two", [.cacheControl: "max-age=60"])
        #expect(try await fixture.get { $0.cachePolicy = .bypass } == "two")
        #expect(try await fixture.get() == "one")
        #expect(try await fixture.get { $0.cachePolicy = .reload } == "two")
        fixture.serve("three", [.cacheControl: "max-age=60"])
        #expect(try await fixture.get { $0.cachePolicy = .revalidate } == "three")
        fixture.clock.advance(by: .seconds(100))
        let before = fixture.fetches
        #expect(try await fixture.get { $0.cachePolicy = .preferCache } == "three")
        #expect(try await fixture.get { $0.cachePolicy = .offline } == "three")
        await #expect(throws: RequestError.self) { try await fixture.get("/b") { $0.cachePolicy = .offline } }
        #expect(try await fixture.send(.get, "/b", [.cacheControl: "only-if-cached"]).status == 504)
        #expect(fixture.fetches == before)
    }

    @Test func entriesAreClearedByTargetAndByIdentity() async throws {
        let fixture = try CacheFixture()
        fixture.serve("x")
        for target in ["/a", "/a/1?k=1", "/a/1?k=2", "/ab"] { try await fixture.get(target) }
        try await fixture.get("/c") { $0.identity = Identity(name: "ada") }
        #expect(await fixture.cache.remove(under: try RawURL("http://shop.test/a/1?k=1")) == 1)
        #expect(await fixture.cache.remove(under: try RawURL("http://shop.test/a")) == 2)
        #expect(await fixture.cache.remove(identity: "ada") == 1)
        #expect(await fixture.cache.entries().entries.map(\.url) == ["http://shop.test/ab"])
        #expect(await fixture.cache.removeAll() == 1)
        #expect(try await fixture.items().isEmpty && fixture.cache.totals == (0, 0))
    }
}
