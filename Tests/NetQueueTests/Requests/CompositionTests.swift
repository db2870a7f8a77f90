import NetQueue
import NetQueueTesting
import Testing

@Suite struct CompositionTests {
    @Test func aFlowBuildsEachRequestFromTheLast() async throws {
        let transport = FakeTransport(text: teaJSON)
        let flow = Request<Todo>("first")
            .flatMap { RenameTodo(id: $0.id, title: "x") }
            .map(\.title)
            .flatMap { Request<Todo>("by/\($0)") }
        #expect(transport.requests.isEmpty)
        #expect(try await transport.client().send(flow) == tea)
        #expect(transport.targets == ["/api/first", "/api/todos/7", "/api/by/Tea"])
    }

    @Test func pagesAreFetchedOnlyWhenAskedFor() async throws {
        let transport = FakeTransport { request in
            let isLast = request.url.target.contains("page=2")
            let link = #"</x>; rel=prev, <?key=k&page=2>; title="a"; rel="last next""#
            return RawResponse(status: 200, headers: isLast ? [:] : ["Link": link], text: isLast ? "[3]" : "[1,2]")
        }
        let pages = try transport.client { Query("key", "k") }.pages(from: Request<[Int]>("n")) { response in
            response.link("next").map { Request<[Int]>($0) }
        }
        for try await _ in pages { break }
        #expect(transport.requests.count == 1)
        #expect(try await pages.reduce([], +) == [1, 2, 3])
        #expect(transport.targets.suffix(2) == ["/api/n?key=k", "/api/n?key=k&page=2"])
    }

    @Test func aLockedRequestTakesItsInputLater() async throws {
        let locked = Locked { (token: String) in Request<Void>("me") { Auth.bearer(token) } }
            .map { $0.with { Query("full", true) } }
        let request = try await sent(locked.unlock(with: "t"))
        #expect(request.headers[.authorization] == "Bearer t" && request.url.target == "/api/me?full=true")
    }
}
