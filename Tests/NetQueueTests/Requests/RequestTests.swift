import FoundationEssentials
import NetQueue
import NetQueueTesting
import Testing

@Suite struct RequestTests {
    enum Todos: Endpoint {
        case one(Int)

        var request: Request<Todo> {
            switch self {
            case .one(let id): Request("todos/\(id)")
            }
        }
    }

    final class Latest: Endpoint {
        let request = Request<Todo>("latest")
    }

    @Test func anEndpointCanBeAStructAnEnumOrAClass() async throws {
        let transport = FakeTransport(text: teaJSON)
        let client = try transport.client()
        #expect(try await client.send(RenameTodo(id: 7, title: "Tea")) == tea)
        #expect(try await client.send(Todos.one(8)) == tea)
        #expect(try await client.send(Latest().map(\.title)) == "Tea")
        #expect(transport.targets == ["/api/todos/7", "/api/todos/8", "/api/latest"])
        #expect(transport.requests.map(\.method) == [.patch, .get, .get])
    }

    @Test func aCopyLeavesItsOriginalAlone() async throws {
        let original = Request<Void>("todos") { Query("page", 1) }
        #expect(try await sent(original.with { Query("page", 2) }).url.target == "/api/todos?page=2")
        #expect(try await sent(original).url.target == "/api/todos?page=1")
    }

    @Test(arguments: [true, false]) func theBuilderTakesConditionsAndLoops(isDone: Bool) async throws {
        let request = Request<Void>("todos") {
            Query("z", "a b&c=+é")
            if isDone { Query("done", true) } else { Query("open", 1) }
            if isDone { Query("extra", 0.5) }
            for tag in ["b", "a"] { Query("tag", tag) }
            Query("absent", String?.none)
        }
        let middle = isDone ? "done=true&extra=0.5" : "open=1"
        #expect(try await sent(request).url.target == "/api/todos?z=a%20b%26c%3D%2B%C3%A9&\(middle)&tag=b&tag=a")
    }

    @Test func anInterpolatedValueIsOneSegment() async throws {
        let name = "../a/b?c#d %é"
        #expect(try await sent(Request<Void>("f/\(name)")).url.target == "/api/f/..%2Fa%2Fb%3Fc%23d%20%25%C3%A9")
        #expect(try await sent(Request<Void>("/f/\(raw: "a/b c")?x=\("&")")).url.target == "/api/f/a/b%20c?x=%26")
        #expect(try await sent(Request<Void>("f/a\("")")).url.target == "/api/f/a")
    }

    @Test(arguments: ["", ".", ".."]) func aValueCannotLeaveItsSegment(value: String) async throws {
        let error = try await failure { try await sent(Request<Void>(.delete, "todos/\(value)")) }
        #expect(error.kind == .invalidRequest && !error.mayHaveBeenSent)
    }

    @Test(arguments: [
        ("https://h.example", "", "/"), ("https://h.example/api", "", "/api"),
        ("https://h.example/api/", "/a", "/api/a"),
        ("https://h.example/api?k=1", "a/?b=2#c", "/api/a/?k=1&b=2"), ("https://h.example", "v1/a:run", "/v1/a:run"),
        ("https://h.example/api", "https://h.example/next?p=2", "/next?p=2"),
    ])
    func aPathJoinsItsBase(base: String, path: String, target: String) async throws {
        let request = try await sent(Request<Void>(RequestPath(raw: path))) { BaseURL(base) }
        #expect(request.url.description == "https://h.example" + target)
    }

    @Test func aWholeURLCannotTakeTheClientsSecretsElsewhere() async throws {
        let error = try await failure { try await sent(Request<Void>("https://other.example/x")) }
        #expect(error.message.contains("BaseURL"))
    }

    @Test func aFamilySharesPartsAndTheNearestWins() async throws {
        let request = try await sent(Repository.Issues().with { Header("X-Level", "call") }) {
            Header("X-Level", "client")
            Header("X-Family", "client")
            Header("X-Client", "kept")
            Auth.header("X-Key", "the shop's")
        }
        #expect(request.url.description == "https://code.example/v3/issues")
        #expect(request.headers["X-Level"] == "call")
        #expect(request.headers["X-Family"] == "code")
        #expect(request.headers["X-Client"] == "kept")
        #expect(request.headers[.authorization] == "Bearer family")
        #expect(request.headers["X-Key"] == nil)
    }

    @Test func aRequestSendsItselfWithTheCurrentClient() async throws {
        let transport = FakeTransport(text: teaJSON)
        let live = try transport.client()
        let staging = try live.with { BaseURL("https://staging.example") }
        let previous = Client.current
        defer { Client.current = previous }
        Client.current = live
        #expect(try await staging.asCurrent { try await Todos.one(1).send() } == tea)
        try await Todos.one(1).send()
        #expect(transport.requests.map(\.url.origin.host) == ["staging.example", "shop.example"])
    }

    @Test func anErrorInABlockIsThrownWhenSending() async throws {
        let request = Request<Void>(.post, "x") { Body.json(try JSON(parsing: "{")) }
        #expect(try await failure { try await sent(request) }.message.contains("invalid JSON at byte 1"))
    }

    @Test(arguments: [
        "", "shop.example", "ftp://x", "http://", "http://a:b@c/", "http://[::", "http://a:99999", "http://a/ b",
        "http://a\r\nb/", "http://\0",
    ])
    func aBadBaseURLIsAnError(url: String) async throws {
        #expect(try await failure { try Client(url) }.kind == .invalidRequest)
    }

    @Test func nothingUnsendableReachesTheTransport() async throws {
        let transport = FakeTransport()
        let client = try transport.client()
        let long = String(repeating: "x", count: 40_000)
        let parts: [any RequestPart] = [
            Header("X", "secret\r\nEvil: 1"), Header("Bad Name", "x"), Header("", "x"), Header("X", long),
            Query("q", long), Timeout(.seconds(-1)), Retry(attempts: 0), Body.json(Double.nan),
            Body.file("/"), Body.stream(ChunkStream(), length: -1),
            Body.multipart([FormPart("a", .text("", type: "a\nb"))]),
        ]
        for part in parts {
            let error = try await failure { try await client.send(Request<Void>(.post, "x") { part }) }
            #expect(error.kind == .invalidRequest && !error.description.contains("secret"), "\(error)")
        }
        let method = HTTPMethod(rawValue: "GET /x")
        #expect(try await failure { try await client.send(Request<Void>(method, "x")) }.kind == .invalidRequest)
        #expect(transport.requests.isEmpty)
    }
}

private protocol CodeHostEndpoint: Endpoint {}

extension CodeHostEndpoint {
    var sharedParts: Parts {
        Parts {
            BaseURL("https://code.example")
            APIVersion("v3")
            Auth.bearer("family")
            Header("X-Family", "code")
            Header("X-Level", "family")
        }
    }
}

private enum Repository {
    struct Issues: CodeHostEndpoint {
        let request = Request<Void>("issues") { Header("X-Level", "request") }
    }
}
