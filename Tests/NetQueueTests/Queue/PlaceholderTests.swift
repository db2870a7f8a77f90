import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite(.timeLimit(.minutes(5))) struct PlaceholderTests {
    struct Move: DurableEndpoint, Equatable {
        let todo: Placeholder
        let list: Placeholder
        let note: String

        var request: Request<Void> {
            Request(.put, "todos/\(todo)/move") {
                Query("to", list)
                Body.json(["todo": todo, "link": "list \(list)", "note": note])
            }
        }
    }

    let transport = FakeTransport()
    let client: Client

    init() throws {
        client = try transport.client { QueueOptions.parallel }
        goOnline()
    }

    func goOnline() {
        transport.answer { request in
            let answers = ["/api/todos": #"{"id":7}"#, "/api/lists": #"{"data":{"id":"a/b \"c\""}}"#]
            return RawResponse(
                status: request.url.target == "/api/bad" ? 422 : 200, text: answers[request.url.target] ?? "")
        }
    }

    @Test func valuesOfSeveralJobsAreFilledInAfterARestart() async throws {
        let folder = try TemporaryFolder()
        transport.goOffline()
        let first = try await RequestQueue.embedded(path: folder["queue"], clients: [client])
        let todo = try await first.enqueue(Request<Void>(.post, "todos"), using: client).placeholder("/id")
        let list = try await first.enqueue(Request<Void>(.post, "lists"), using: client).placeholder("/data/id")
        let move = Move(todo: todo, list: list, note: "{{after/id}}")
        try await first.enqueue(move, using: client) { QueueOptions(after: todo.job) }
        try await first.close()

        let second = try await RequestQueue.embedded(path: folder["queue"], clients: [client])
        let found = try await second.pending(Move.self, using: client)
        #expect(found.map(\.endpoint) == [move])
        goOnline()
        try await second.flush()
        try await found[0].ticket.value
        #expect(try transport.last.url.target == "/api/todos/7/move?to=a%2Fb%20%22c%22")
        #expect(try transport.last.body.text == #"{"link":"list a/b \"c\"","note":"{{after/id}}","todo":7}"#)
        try await second.close()
    }

    @Test func aJobFailsWithTheOneWhoseValueItUses() async throws {
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        transport.goOffline()
        let bad = try await queue.enqueue(Request<Void>(.post, "bad"), using: client)
        let star = try await queue.enqueue(Request<Void>(.put, "todos/\(bad.placeholder("/id"))/star"), using: client)
        goOnline()
        try await queue.flush()
        #expect(try await failure { try await star.value }.kind == .undelivered)
        #expect(try await star.status.reason == .dependency)
        try await queue.close()
    }

    @Test func textThatOnlyLooksLikeOneStaysText() async throws {
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let added = try await queue.enqueue(Request<Void>(.post, "todos"), using: client)
        let forged = "\(added.placeholder("/id"))".dropLast(32) + String(repeating: "0", count: 32)
        func sentNote(_ note: String, _ options: QueueOptions...) async throws -> String? {
            let request = Request<Void>(.post, "notes") { Body.json([note]) }
            try await queue.enqueue(request, using: client) { for option in options { option } }.value
            return try JSON(parsing: transport.last.body.text ?? "")[0].string
        }
        #expect(try await sentNote(String(forged), .needs([added.id])) == String(forged))
        #expect(try await sentNote("{{after/id}}", QueueOptions(after: added.id)) == "7")
        #expect(try await sentNote("{{after/id}}", QueueOptions(after: added.id), .literal) == "{{after/id}}")
        try await queue.close()
    }

    @Test func aKeyThatNamesOneHoldsNothingOfThisRun() async throws {
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let id = try await queue.enqueue(Request<Void>(.post, "todos"), using: client).placeholder("/id")
        try await queue.enqueue(Request<Void>(.put, "star"), using: client) { QueueOptions(key: "star-\(id)") }.value
        let key = try #require(transport.requests.first { $0.method == .put }?.headers[.idempotencyKey])
        let signature = id.description.suffix(32)
        #expect(key.contains("star-") && key.contains("\(id.job)") && !key.contains(signature))
        try await queue.close()
    }

    @Test func oneThatCannotBeFilledInIsRefused() async throws {
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let added = try await queue.enqueue(Request<Void>(.post, "todos"), using: client)
        try await added.value
        let id = added.placeholder("/id")
        let upload = Request<Void>(.post, "photos") {
            Body.multipart([FormPart("todo", "\(id)"), FormPart("photo", .stream(ChunkStream("pixels")))])
        }
        let errors = [
            try await failure { try await queue.enqueue(upload, using: client) },
            try await failure { try await client.send(Request<Void>("todos/\(id)")) },
            try await failure {
                try await queue.enqueue(Request<Void>(.put, "a") { Body.text("\(id)") }, using: client)
            },
            try await failure { try await queue.enqueue(Request<Void>("\(added.placeholder("id"))"), using: client) },
        ]
        for (error, cause) in zip(
            errors, ["not multipart", "enqueue this request", "JSON or a form", "not a JSON Pointer"])
        {
            #expect(error.kind == .invalidRequest && error.message.contains(cause))
        }
        #expect(transport.requests.count == 1)
        try await queue.close()
    }
}
