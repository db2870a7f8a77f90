import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct PartTests {
    let get = Request<Void>("x")

    @Test func headersAreTypedAndRepeatOnlyWithinABlock() async throws {
        let request = try await sent(
            get.with {
                Header("x-tag", "a")
                Header("X-Tag", "b")
                Header.accept(.png, .jpeg)
            }
        ) {
            Parts.json
            Header("X-Tag", "client")
        }
        #expect(request.headers.values(of: "X-Tag") == ["a", "b"])
        #expect(request.headers[.accept] == "image/png, image/jpeg")
        #expect(request.headers[.contentType] == "application/json")
    }

    @Test func timeoutHostAndVersionAreSetAtEitherLevel() async throws {
        let outer = Parts {
            Timeout(.seconds(30))
            APIVersion("v1")
        }
        let inherited = try await sent(get) { outer }
        #expect(inherited.url.description == "https://shop.example/api/v1/x")
        #expect(inherited.transfer.timeout == .seconds(30) && inherited.transfer.connectTimeout == .seconds(10))

        let nearer = get.with {
            Timeout(.seconds(2))
            APIVersion("v2")
            BaseURL("https://eu.example")
            Transfer { $0.caFile = "ca.pem" }
        }
        let own = try await sent(nearer) { outer }
        #expect(own.url.description == "https://eu.example/v2/x")
        #expect(own.transfer.connectTimeout == .seconds(2) && own.transfer.caFile == "ca.pem")
    }

    @Test func parametersGoInTheQueryAFormOrJSON() async throws {
        let values: [String: any Encodable & Sendable] = ["q": "a b", "n": [1, 2], "o": ["k": true], "z": Int?.none]
        let flat = "n=1&n=2&o%5Bk%5D=true&q=a%20b"
        #expect(try await sent(get.with { Parameters(values) }).url.target == "/api/x?" + flat)

        let form = try await sent(Request<Void>(.post, "x") { Parameters(values, as: .form) }) { Parts.json }
        #expect(form.body.text == flat && form.headers[.contentType] == MediaType.form.rawValue)

        let json = try await sent(Request<Void>(.post, "x") { Parameters(values) }) {
            Parameters(["q": "old", "app": 1])
            Parameters(["lang": "en"], as: .query)
        }
        #expect(json.body.text == #"{"app":1,"n":[1,2],"o":{"k":true},"q":"a b","z":null}"#)
        #expect(json.url.target == "/api/x?lang=en")

        let both = Request<Void>(.post, "x") {
            Body.text("a")
            Parameters(values, as: .json)
        }
        #expect(try await failure { try await sent(both) }.message.contains("one body"))
    }

    @Test func statusesAndCustomChecksDecideSuccess() async throws {
        let client = try FakeTransport(404, text: "gone").client()
        let error = try await failure { try await client.send(get) }
        #expect(error.kind == .unexpectedResponse && error.response?.status == 404 && error.mayHaveBeenSent)
        #expect(error.description == "GET https://shop.example: the server answered 404")
        #expect(try await client.response(for: get.with { Expect(200, 404) }).status == 404)

        let checked = get.with {
            Expect(200..<500)
            Validate { if !$0.value.isEmpty { throw TodoError(message: "not empty") } }
        }
        #expect(try await failure { try await client.send(checked) }.serverError?.message == "not empty")
    }

    @Test func aServerErrorIsTyped() async throws {
        let transport = FakeTransport(422, text: #"{"error":{"message":"too\u001b long"}}"#)
        let rename = RenameTodo(id: 1, title: "")
        let error = try await failure { try await transport.client().send(rename) }
        #expect((error.serverError as? TodoError)?.message == "too\u{1b} long")
        #expect(error.message == #"the server answered 422: "too\x1b long""#)

        transport.answer { _ in RawResponse(status: 400, text: #"["first"]"#) }
        let rewritten = rename.with { ErrorBody(TodoError.self) { ["message": $0[0]] } }
        #expect(try await failure { try await transport.client().send(rewritten) }.serverError?.message == "first")

        transport.answer { _ in RawResponse(status: 502, text: "<html>") }
        let page = try await failure { try await transport.client().send(rename) }
        #expect(page.serverError == nil && page.response?.body.text == "<html>")
    }

    @Test func tokensOfEachKindAreSent() async throws {
        #expect(try await sent(get) { Auth.bearer("t") }.headers[.authorization] == "Bearer t")
        #expect(try await sent(get) { Auth.basic(user: "a", password: "b") }.headers[.authorization] == "Basic YTpi")
        #expect(try await sent(get) { Credential.header("X-Key", "k") }.headers["X-Key"] == "k")
        let nearer = get.with { Auth.bearer("near") }
        #expect(try await sent(nearer) { Credential.bearer("far") }.headers[.authorization] == "Bearer near")
        #expect(try await sent(get.with { Auth.none }) { Credential.bearer("t") }.headers[.authorization] == nil)
    }

    @Test func aCredentialStaysWithItsOrigin() async throws {
        let transport = FakeTransport()
        let elsewhere = try transport.client { Credential.bearer("t") }.with { BaseURL("https://other.example") }
        #expect(try await failure { try await elsewhere.send(get) }.kind == .loginNeeded)
        #expect(transport.requests.isEmpty)
    }

    @Test func many401sCauseOneRefresh() async throws {
        let transport = FakeTransport { RawResponse(status: $0.headers[.authorization] == "Bearer new" ? 200 : 401) }
        let refreshes = Recorder<Void>()
        let client = try transport.client {
            Credential.token("old") {
                refreshes.add(())
                return "new"
            }
        }
        try await withThrowingDiscardingTaskGroup { group in
            for _ in 0..<50 { group.addTask { try await client.send(get) } }
        }
        #expect(refreshes.items.count == 1)
    }

    @Test func cookiesOutliveTheClient() async throws {
        let folder = try TemporaryFolder()
        let transport = FakeTransport(headers: [.setCookie: "sid=1; Path=/"])
        for _ in 0..<2 {
            try await transport.client { CookieJar(storage: try FileStorage(path: folder["jar"])) }.send(get)
        }
        #expect(transport.requests.map { $0.headers[.cookie] } == [nil, "sid=1"])
    }

    struct Stamp: Middleware {
        let name: String

        func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
            var request = request
            request.headers.append(Header("X-Out", name))
            var response = try await next.send(request)
            response.headers.append(Header("X-Back", name))
            return response
        }
    }

    @Test func aClientsMiddlewareWrapsARequests() async throws {
        let transport = FakeTransport()
        let client = try transport.client { Use(Stamp(name: "client")) }
        let response = try await client.response(for: get.with { Use(Stamp(name: "request")) })
        #expect(try transport.last.headers["X-Out"] == "client, request")
        #expect(response.headers["X-Back"] == "request, client")
    }

    @Test func redirectsAreFollowedUnlessRefused() async throws {
        let client = try FakeTransport { request in
            RawResponse(status: request.url.target == "/new" ? 200 : 302, headers: [.location: "/new"])
        }.client()
        #expect(try await client.response(for: get).url.target == "/new")
        #expect(
            try await failure { try await client.send(get.with { FollowRedirects(false) }) }.response?.status == 302)
    }

    @Test func nilTakesAwayTheClientsQueryItem() async throws {
        let page: Int? = 2
        let request = Request<Void>("x") {
            Query("lang", nil)
            Query("page", page)
        }
        #expect(try await sent(request) { Query("lang", "en") }.url.target == "/api/x?page=2")
    }
}
