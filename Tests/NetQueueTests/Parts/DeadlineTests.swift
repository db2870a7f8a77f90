import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite(.timeLimit(.minutes(5))) struct DeadlineTests {
    let clock = ManualClock()
    let transport = FakeTransport(text: teaJSON)

    func client() throws -> Client {
        try transport.client {
            Use(clock)
            Deadline(.seconds(30))
        }
    }

    @Test func itBoundsACallWithItsRetries() async throws {
        transport.answer { _ in RawResponse(status: 503, headers: [.retryAfter: "20"]) }
        let request = Request<Todo>("todos/7") { Retry(attempts: 9) }
        let call = try client().call(request)
        try await eventually { clock.nextWake == .seconds(20) }
        clock.advance(by: .seconds(20))
        try await eventually { transport.requests.count == 2 }
        clock.advance(by: .seconds(10))
        let error = try await failure { try await call.value }
        #expect(error.kind == .timedOut && error.description.contains("deadline of 30s"))
        #expect(transport.requests.count == 2 && clock.nextWake == nil)
    }

    @Test func itBoundsOnlyTheHeadOfAStream() async throws {
        let body = ScriptedBody()
        transport.answer { _ in RawResponse(status: 200, body: RawBody(stream: body)) }
        let lines = try await client().stream(Request<Void>("log")).lines.makeAsyncIterator()
        clock.advance(by: .seconds(100))
        body.send("late\n")
        #expect(try await lines.next() == "late")

        transport.hang()
        let head = Task { try await client().stream(Request<Void>("log")) }
        try await eventually { transport.requests.count == 2 }
        clock.advance(by: .seconds(30))
        #expect(try await failure { try await head.value }.kind == .timedOut)
    }

    @Test func itBoundsEachFetchOfASequence() async throws {
        let client = try client()
        let updates = client.updates(of: Request<Todo>("todos/7")).makeAsyncIterator()
        #expect(try await updates.next()?.value == tea)
        clock.advance(by: .seconds(100))
        try await client.outdateCopies(under: "todos")
        #expect(try await updates.next()?.value == tea)

        transport.hang()
        try await client.outdateCopies(under: "todos")
        let third = Task { try await updates.next() }
        try await eventually { transport.requests.count == 3 }
        clock.advance(by: .seconds(30))
        #expect(try await failure { try await third.value }.kind == .timedOut)
    }

    @Test func itNeverAppliesToAJob() async throws {
        let body = ScriptedBody()
        transport.answer { [clock] _ in
            clock.advance(by: .seconds(100))
            return RawResponse(status: 200, body: RawBody(stream: body))
        }
        let client = try client()
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ticket = try await queue.enqueue(RenameTodo(id: 7, title: "Tea"), using: client)
        try await eventually { !body.reads.items.isEmpty }
        #expect(clock.nextWake == nil)
        body.send(teaJSON)
        body.finish()
        #expect(try await ticket.value == tea && transport.requests.count == 1)
        try await queue.close()
    }

    @Test func itCanBeLiftedAndMustBePositive() async throws {
        transport.answer { [clock] _ in RawResponse(status: clock.nextWake == nil ? 200 : 500) }
        try await client().send(Request<Void>("a") { Deadline(nil) })
        let error = try await failure { try await client().send(Request<Void>("a") { Deadline(.zero) }) }
        #expect(error.kind == .invalidRequest)
    }
}
