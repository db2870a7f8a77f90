import NetQueue
import TestSupport
import Testing

/// What an embedded queue and `Retry` make of a real server's answers.
@Suite struct AnswerTests {
    private let sale = Request<Void>(.post, "sales")

    @Test func aClientsRulesDecideForItsJobs() async throws {
        let server = try LoopbackServer { $1.respond(200, body: #"{"ok":false}"#) }
        let client = try Client(server.url().description) {
            AnswerRule(status: 200, json: ["/ok": false], means: .rejected)
        }
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ticket = try await queue.enqueue(sale, using: client)
        #expect(try await failure { try await ticket.value }.response?.status == 200)
        let status = try await ticket.status
        #expect(status.reason == .rejected && status.note?.contains("rule #1") == true)
        try await queue.close()
    }

    @Test func aPausedServerIsResumedByTheApp() async throws {
        let arrivals = Recorder<Void>()
        let server = try LoopbackServer { $1.respond(arrivals.add(()) == 1 ? 410 : 200) }
        let client = try Client(server.url().description) { AnswerRule(status: 410, means: .pause) }
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ticket = try await queue.enqueue(sale, using: client)
        #expect(try await queue.drain(timeout: .seconds(30)) == false)
        #expect(try await ticket.status.state == .waiting && server.requests.count == 1)
        try await queue.resume(server.url().origin)
        try await ticket.value
        try await queue.close()
    }

    @Test func aRedirectToAnotherPortIsNoReasonToSendAgain() async throws {
        let server = try LoopbackServer { request, connection in
            connection.respond(request.method == "GET" ? 200 : 303, headers: ["Location": "http://127.0.0.1:1/done"])
        }
        let client = try Client(server.url().description)
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ticket = try await queue.enqueue(sale, using: client)
        #expect(try await failure { try await ticket.value }.response?.status == 303)
        #expect(server.requests.map(\.method) == ["POST", "GET"])
        try await queue.close()
    }

    @Test func aRuleThatCannotWorkIsRefused() async throws {
        for rule in [AnswerRule(means: .retry), AnswerRule(json: ["ok": false], means: .retry)] {
            #expect(try await failure { try Client("https://shop.example") { rule } }.kind == .invalidRequest)
        }
        let client = try Client("https://shop.example")
        let rule = AnswerRule(status: 200, means: .retry)
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ofOneJob = try await failure { try await queue.enqueue(sale, using: client) { rule } }
        let forDaemon = try await failure {
            try await RequestQueue.daemon(socket: "/nonexistent").enqueue(sale, using: client.with { rule })
        }
        #expect(ofOneJob.message.contains("give them to its client") && forDaemon.message.contains("configuration"))
        try await queue.close()
    }

    @Test(arguments: [403, 413]) func retryHonoursRetryAfterOnARefusal(status: Int) async throws {
        let arrivals = Recorder<Void>()
        let server = try LoopbackServer { _, connection in
            connection.respond(status, headers: arrivals.add(()) == 1 ? ["Retry-After": "0"] : [:])
        }
        let client = try Client(server.url().description) { Retry(attempts: 5, backoff: .zero ... .milliseconds(1)) }
        #expect(try await failure { try await client.send(Request<Void>("sales")) }.response?.status == status)
        #expect(server.requests.count == 2)
    }
}
