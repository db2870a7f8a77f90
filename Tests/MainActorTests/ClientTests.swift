import Dispatch
import FoundationEssentials
import NetQueue
import NetQueueKeyring
import NetQueueTesting
import NetQueueURLSession
import TestSupport
import Testing

@MainActor @Suite(.timeLimit(.minutes(5))) struct ClientTests {
    let server = makeServer()
    let screen = Screen()
    let client: Client

    init() throws { client = try Client("https://shop.example", name: "shop") { [server] in Use(server) } }

    @Test func parts() async throws {
        let url = try #require(URL(string: "https://shop.example"))
        let configured = try Client(url) {
            BaseURL(url)
            APIVersion(nil)
            Header("X-Title", screen.title)
            Header.accept(.json)
            Query("title", screen.title)
            Query("id", UUID())
            Parameters(["n": screen.shown.count], as: .query)
            Coding(encoder: { _ in screen.show("encoder") }, decoder: { _ in screen.show("decoder") })
            Coding(Stamp())
            Coding.snakeCase
            Timeout(.seconds(60), connect: .seconds(10))
            Transfer { $0.proxy = "" }
            FollowRedirects(true)
            ResponseLimit(bytes: 1 << 20)
            Retry(attempts: 2)
            Expect(200..<300)
            Validate { if $0.value.isEmpty { throw TodoError(message: "empty") } }
            ErrorBody(TodoError.self)
            AnswerRule(status: 410, means: .pause)
            CachePolicy.standard
            ResponseCache(offline: .ifAllowed)
            CookieJar()
            TrafficLog { _ in }
            Auth.basic(user: screen.title, password: "secret")
            Credential.bearer(screen.title)
            Use(CurlTransport())
            Use(URLSessionTransport())
            Use(server)
            Use(ManualClock())
        }
        #expect(try await configured.send(ListTodos().with { Header("X-Count", "\(screen.shown.count)") }) == [milk])
        #expect(server.requests.last?.headers["X-Count"] == "2")
        #expect(try await configured.curlCommand(for: ListTodos()).hasPrefix("curl"))
        let error = await #expect(throws: RequestError.self) { try await configured.send(Request<Void>("refused")) }
        #expect(error?.serverError(as: TodoError.self)?.message == "no")
    }

    @Test func credentials() async throws {
        var grant = try OAuth2(tokenURL: "https://shop.example/token", clientID: "till", refreshToken: "refresh")
        grant.accessToken = screen.title
        let credentials: [Credential] = [
            .basic(user: screen.title, password: "secret"), .header("X-Key", screen.title), .oauth2(grant),
            .token(name: "ada") { @MainActor [screen] in screen.title }, try .webhook(secret: "whsec_c2VjcmV0"),
            try .awsSigV4(accessKeyID: screen.title, secretAccessKey: "secret", region: "eu-west-1", service: "s3"),
        ]
        for credential in credentials { try await client.send(ListTodos().with { credential }) }
        #expect(
            server.requests.map { $0.headers[.authorization] == "Bearer Milk" } == [
                false, false, true, true, false, false,
            ])

        let jar = CookieJar()
        try await jar.setCookie("title=\(screen.title)", from: "https://shop.example/")
        try await jar.importCookies(from: Data())
        #expect(try await jar.cookies(for: "https://shop.example/").map(\.value) == ["Milk"])
        try await jar.removeAll()
    }

    @Test func bodiesAndParsers() async throws {
        let folder = try TemporaryFolder()
        let saved = try await client.download(Request<Void>("log"), to: folder["log"]) { _ = $0.fraction }
        #expect(saved.value == 8)
        let bodies: [Body] = [
            .data(Data(screen.title.utf8)), .text(screen.title), .json(milk), .encoded(milk), .file(folder["log"]),
            .json(["todo": ["title": screen.title, "id": 7]]), .form(["title": screen.title]), .stream(Stamp()),
            .multipart([FormPart("title", screen.title), FormPart("log", .file(folder["log"], type: .text))]),
        ]
        for body in bodies { #expect(try await client.send(Request<Todo>(.post, "todos") { body }) == milk) }
        #expect(try await client.send(Request<Int>("todos/7", returning: .json(at: "id"))) == 7)
        #expect(try await client.send(Request("todos/7", returning: .dictionary))["id"] == 7)
        #expect(try await client.send(Request(RequestPath(raw: screen.title), returning: Parser(\.status))) == 200)
        #expect(try await client.send(Request<JSON>("todos/7").map(\.title.string)) == screen.title)
        #expect(Response(value: screen.title).value == "Milk")
    }

    @Test func composition() async throws {
        let flow = ListTodos().flatMap { Request<Todo>("todos/\($0[0].id)") }.map(\.title)
        #expect(try await client.send(flow) == screen.title)
        try await client.asCurrent {
            screen.show(try await flow.send(), try await ListTodos().send().count, Client.current.name)
        }
        #expect(screen.shown == ["Milk 1 shop"])
        let locked = Locked { (token: String) in ListTodos().with { Auth.bearer(token) } }
        #expect(try await client.response(for: locked.unlock(with: screen.title)).link("next") != nil)

        let pages = client.pages(from: ListTodos()) { $0.link("next").map { Request<[Todo]>($0) } }
        for try await page in pages { screen.show(page.count) }
        screen.pages = pages.makeAsyncIterator()
        while let page = try await screen.pages?.next() { screen.show(page.count) }
        #expect(screen.shown.dropFirst() == ["1", "0", "1", "0"])
    }

    @Test func callbacks() async throws {
        let client = try client.with { CallbackQueue(.main) }
        let show: @Sendable (String) -> Void = { [screen] text in MainActor.assumeIsolated { screen.show(text) } }
        let subscription = client.observe { _ in show("observed") }
        let call = client.call(ListTodos(), startingLater: true)
            .onStart { show("started") }
            .onProgress { _ in show("progress") }
            .onTrace { _ in show("traced") }
            .then { @MainActor [screen] in $0.count + screen.title.count }
            .catch { _ in 0 }
            .onSuccess { show("\($0)") }
            .onFailure { show("\($0)") }
            .onCompletion { _ in show("completed") }
        call.suspend()
        call.resume()
        #expect(try await call.start().value == 5)
        for await case .finished in call.events { screen.show("finished") }
        try await eventually { screen.shown.count == 6 }
        #expect(Set(screen.shown) == ["started", "traced", "observed", "5", "completed", "finished"])
        subscription.cancel()
        call.cancel()
    }

    @Test func rawMessages() async throws {
        let request = RawRequest(.post, try RawURL("https://shop.example/log"), body: RawBody(Data(screen.title.utf8)))
        let cache = ResponseCache()
        let steps: [any Middleware] = [cache, CookieJar(), Stamp()]
        for step in steps {
            let body = try await step.send(request, next: server).body
            var chunks = body.makeAsyncIterator()
            #expect(try await chunks.next() == (await body.collect(upTo: 100)))
        }
        #expect(await cache.removeAll() == 0)
        let clock = ManualClock()
        try await clock.sleep(until: clock.uptime)
    }

    @Test func storages() async throws {
        let folder = try TemporaryFolder()
        let storages: [any Storage] = [
            TransientStorage(), try FileStorage(path: folder["files"]), try SQLiteStorage(path: folder["values.db"]),
            try EncryptedStorage(TransientStorage(), key: EncryptedStorage.makeKey()),
        ]
        for storage in storages {
            try await storage.store(milk)
            #expect(try await storage.items(Todo.self) == [milk])
            #expect(try await storage.item(Todo.self, labelled: "7") == milk)
            try await storage.remove(Todo.self, labelled: "7")
            try await storage.write(Data(screen.title.utf8), for: "title")
            try await storage.update("title", durability: .expendable) { $0?.dropLast() }
            #expect(try await storage.modify("title") { $0?.count } == 3)
            #expect(try await storage.read("title") == Data("Mil".utf8))
            try await storage.remove("title")
            #expect(try await storage.entries(withPrefix: "title").isEmpty)
        }
        let shared = TransientStorage()
        try await StorageConformance.checks.first?.run { shared }
    }

    /// Only compiled, since a keyring needs a desktop session.
    func keyring() async throws -> Data? { try await KeyringStorage(service: screen.title).read("token") }
}
