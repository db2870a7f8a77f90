import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueSystem
import NetQueueTesting
import Testing

struct ScenarioTests {
    @Test(arguments: Backend.allCases)
    func identitiesGetTheirOwnAndNoTokenIsStored(backend: Backend) async throws {
        let bench = try Bench(backend)
        bench.server.answer { request in
            let name = request.headers.contains { $0.value.hasSuffix("SECRET-a") } ? "Ada" : "Bob"
            let headers: Headers = [.cacheControl: "max-age=60", .setCookie: "s=SECRET-c", "Vary": "X-Session"]
            return RawResponse(status: 200, headers: headers, text: name)
        }
        for isOnline in [true, false] {
            for name: Header.Name in [.authorization, .cookie, "x-api-key"] {
                #expect(try await bench.get("/me?k=SECRET-q", [name: "SECRET-a", "X-Session": "SECRET-v"]) == "Ada")
                #expect(try await bench.get("/me?k=SECRET-q", [name: "SECRET-b", "X-Session": "SECRET-v"]) == "Bob")
            }
            if isOnline { bench.server.goOffline() }
            bench.clock.advance(by: .seconds(100))
            bench.restart()
        }
        await #expect(throws: RequestError.self) { try await bench.get("/me?k=SECRET-q", ["X-Session": "SECRET-v"]) }

        let items = try await bench.items()
        #expect(items.count == 6)
        for name in items {
            let value = try #require(await bench.storage.read(name))
            #expect(!(name + String(decoding: value, as: UTF8.self)).contains("SECRET"))
        }
    }

    @Test(arguments: Backend.allCases)
    func aNotModifiedKeepsTheContentCoding(backend: Backend) async throws {
        let bench = try Bench(backend)
        bench.serve("zipped", [.contentEncoding: "gzip", .eTag: "\"1\"", .cacheControl: "no-cache", "X-A": "1"])
        try await bench.get()
        for answer: Headers in [[.eTag: "\"1\"", "X-A": "2"], [.contentEncoding: "br", .contentLength: "0"]] {
            bench.restart()
            bench.serve("", answer, status: 304)
            let response = try await bench.send()
            #expect(bench.server.requests.last?.headers["If-None-Match"] == "\"1\"")
            #expect(response.status == 200 && response.source == .revalidated)
            #expect(response.headers[.contentEncoding] == "gzip" && response.headers[.contentLength] == "6")
            #expect(response.headers["X-A"] == "2")
            #expect(try await response.text == "zipped")
        }
    }

    @Test(arguments: Backend.allCases)
    func everyLanguageIsKept(backend: Backend) async throws {
        let bench = try Bench(backend)
        bench.server.answer { request in
            let headers: Headers = [.cacheControl: "max-age=60", "Vary": "Accept-Language"]
            return RawResponse(status: 200, headers: headers, text: request.headers[.acceptLanguage] ?? "")
        }
        for language in ["en", "fr", "en"] {
            #expect(try await bench.get("/a", [.acceptLanguage: language]) == language)
        }
        #expect(bench.fetches == 2)
        bench.server.goOffline()
        bench.clock.advance(by: .seconds(100))
        bench.restart()
        for language in ["en", "fr"] { #expect(try await bench.get("/a", [.acceptLanguage: language]) == language) }
    }

    @Test(arguments: Backend.allCases)
    func anExpiredEntryIsServedOfflineUnlessItForbidsThat(backend: Backend) async throws {
        let bench = try Bench(backend)
        let asTill: (inout RawRequest) -> Void = { $0.identity = Identity(name: "till") }
        bench.serve("prices", [.cacheControl: "max-age=10"])
        try await bench.get("/prices", change: asTill)
        bench.serve("balance", [.cacheControl: "max-age=10, must-revalidate"])
        try await bench.get("/balance", change: asTill)
        bench.server.goOffline()
        bench.clock.advance(by: .seconds(500))
        bench.restart()

        let response = try await bench.send(.get, "/prices", change: asTill)
        #expect(response.source == .stale && response.age == .seconds(500) && response.headers["Age"] == "500")
        #expect(response.headers["Cache-Status"] == "netqueue; hit; ttl=-490; detail=offline")
        #expect(try await response.text == "prices")
        await #expect(throws: RequestError.self) { try await bench.get("/balance", change: asTill) }
        #expect(await bench.cache.entries().entries.filter(\.isUsableOffline).map(\.url) == ["http://shop.test/prices"])
    }

    @Test func aJarsCookieMayRotateAndIsNeverReplayed() async throws {
        let bench = try Bench()
        let throughJar: (inout RawRequest) -> Void = {
            $0.identity = Identity(name: "jar")
            $0.callerHeaders = [:]
        }
        bench.serve("mine", [.cacheControl: "max-age=60", .setCookie: "s=2", "Vary": "Cookie"])
        #expect(try await bench.send(.get, "/a", [.cookie: "s=1"], change: throughJar).headers[.setCookie] == "s=2")
        let hit = try await bench.send(.get, "/a", [.cookie: "s=1"], change: throughJar)
        #expect(hit.source == .cache && !hit.headers.contains(.setCookie))
        bench.server.goOffline()
        #expect(try await bench.get("/a", [.cookie: "s=2"], change: throughJar) == "mine")
    }

    @Test(arguments: [511, 302, 307])
    func aPortalCountsAsOutOfReach(status: Int) async throws {
        let bench = try Bench()
        bench.serve("real")
        try await bench.get()
        bench.serve("log in", [.cacheControl: "max-age=600", .location: "http://portal.test/"], status: status)
        #expect(try await bench.get() == "real")
        #expect(try await bench.send(.get, "/b").status == status)
        _ = try await bench.send(.post)
        #expect(await bench.cache.entries().entries.map(\.status) == [200])
    }

    @Test func aWriteInvalidatesForEveryIdentityAndProcess() async throws {
        let bench = try Bench(.sqlite)
        let other = ResponseCache(storage: bench.storage)
        await other.open()
        bench.serve("old", [.cacheControl: "max-age=60"])
        for token in ["a", "b"] { try await bench.get("/a", [.authorization: token]) }
        try await bench.get("/b")

        bench.serve("", status: 500)
        _ = try await bench.send(.put)
        #expect(try await bench.items().count == 3)
        bench.serve("", status: 204)
        var job = RawRequest(.put, try RawURL("http://shop.test/a"))
        job.cachePolicy = .bypass
        _ = try await other.send(job, next: bench.server)
        #expect(try await bench.items().count == 1)
    }

    @Test func offlinePathsOutlastNoStoreAndWrites() async throws {
        let bench = try Bench()
        let kept: (inout RawRequest) -> Void = { $0.cacheRules.keepsForOffline = true }
        for text in ["one", "two"] {
            bench.serve(text, [.cacheControl: "no-store, max-age=60"])
            #expect(try await bench.get(change: kept) == text)
        }
        _ = try await bench.send(.post)
        bench.server.goOffline()
        #expect(try await bench.get(change: kept) == "two")
        await #expect(throws: RequestError.self) { try await bench.get() }
    }

    @Test func ageIgnoresStepsOfTheWallClock() async throws {
        let bench = try Bench()
        bench.serve("a", [.cacheControl: "max-age=60"])
        try await bench.get()
        bench.clock.setWallClock(to: bench.clock.now - 86400)
        bench.clock.advance(by: .seconds(30))
        bench.restart()
        #expect(try await bench.send().age == .seconds(30))
        bench.clock.reboot(after: .seconds(1))
        bench.restart()
        #expect(try await bench.send().source == .network)
    }

    @Test func policiesChooseBetweenCopyAndServer() async throws {
        let bench = try Bench()
        bench.serve("one", [.cacheControl: "max-age=60"])
        try await bench.get()
        bench.serve("two", [.cacheControl: "max-age=60"])
        #expect(try await bench.get { $0.cachePolicy = .bypass } == "two")
        #expect(try await bench.get() == "one")
        #expect(try await bench.get { $0.cachePolicy = .reload } == "two")
        bench.serve("three", [.cacheControl: "max-age=60"])
        #expect(try await bench.get { $0.cachePolicy = .revalidate } == "three")
        bench.clock.advance(by: .seconds(100))
        let before = bench.fetches
        #expect(try await bench.get { $0.cachePolicy = .preferCache } == "three")
        #expect(try await bench.get { $0.cachePolicy = .offline } == "three")
        await #expect(throws: RequestError.self) { try await bench.get("/b") { $0.cachePolicy = .offline } }
        #expect(try await bench.send(.get, "/b", [.cacheControl: "only-if-cached"]).status == 504)
        #expect(bench.fetches == before)
    }

    @Test func entriesAreClearedByTargetAndByIdentity() async throws {
        let bench = try Bench()
        bench.serve("x")
        for target in ["/a", "/a/1?k=1", "/a/1?k=2", "/ab"] { try await bench.get(target) }
        try await bench.get("/c") { $0.identity = Identity(name: "ada") }
        #expect(await bench.cache.remove(under: try RawURL("http://shop.test/a/1?k=1")) == 1)
        #expect(await bench.cache.remove(under: try RawURL("http://shop.test/a")) == 2)
        #expect(await bench.cache.remove(identity: "ada") == 1)
        #expect(await bench.cache.entries().entries.map(\.url) == ["http://shop.test/ab"])
        #expect(await bench.cache.removeAll() == 1)
        #expect(try await bench.items().isEmpty && bench.cache.totals == (0, 0))
    }
}
