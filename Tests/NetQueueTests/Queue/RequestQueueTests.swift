import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct RequestQueueTests {
    let folder: TemporaryFolder
    let transport = FakeTransport(headers: ["X-Trace": "t"], text: teaJSON)
    let rename = RenameTodo(id: 7, title: "Tea")

    init() throws { folder = try TemporaryFolder() }

    func open(_ clients: Client...) async throws -> RequestQueue {
        try await .embedded(path: folder["queue"], clients: clients)
    }

    @Test(arguments: 0..<3) func aTicketGivesTheTypedResultOnEachStore(index: Int) async throws {
        let store: RequestQueue.Store = [.sqlite(path: folder["q"]), .files(path: folder["q"]), .transient][index]
        let client = try transport.client { Header("X-App", "todo") }
        let queue = try await RequestQueue.embedded(store: store, clients: [client])
        let ticket = try await queue.enqueue(rename, using: client)
        #expect(try await ticket.value == tea)
        #expect(try await ticket.response.headers["X-Trace"] == "t")
        #expect(try await ticket.status.state == .delivered)
        let request = try transport.last
        #expect(request.method == .patch && request.body.text == #"{"title":"Tea"}"#)
        #expect(request.headers["X-App"] == "todo" && request.headers.contains(.idempotencyKey))
        try await queue.close()
    }

    @Test func editsAndResultsAreThereAfterARestart() async throws {
        let client = try transport.client()
        let edits = (1...3).map { RenameTodo(id: $0, title: "é\n\($0)") }
        transport.goOffline()
        let first = try await open(client)
        for edit in edits { try await first.enqueue(edit, using: client) }
        let plain = try await first.enqueue(Request<Todo>(.post, "plain"), using: client).id
        #expect(try await first.drain(timeout: .milliseconds(20)) == false)
        try await first.close()

        let second = try await open(client)
        #expect(try await second.pending(RenameTodo.self, using: client).map(\.endpoint) == edits)
        #expect(try await second.pending().map(\.attempts) == [0, 0, 0, 0])
        transport.answer { _ in RawResponse(status: 200, text: teaJSON) }
        #expect(try await second.drain(timeout: .seconds(60)))
        #expect(transport.targets.suffix(4) == ["/api/todos/1", "/api/todos/2", "/api/todos/3", "/api/plain"])
        try await second.close()

        let third = try await open(client)
        #expect(try await third.pending(RenameTodo.self, using: client).isEmpty)
        #expect(try await third.jobs(RenameTodo.self, using: client).last?.ticket.value == tea)
        #expect(try await third.ticket(plain, for: Request<Todo>("plain"), using: client).value == tea)
        try await third.close()
    }

    @Test func aJobWaitsForItsClientAndUsesItsSecretsOfTheMoment() async throws {
        let jar = CookieJar()
        func client(_ name: String, token: String) throws -> Client {
            try transport.client(name: name) {
                Auth.bearer(token)
                jar
            }
        }
        transport.goOffline()
        let first = try await open()
        let id = try await first.enqueue(rename, using: client("ada", token: "yesterday")).id
        try await first.close()
        for name in try FileManager.default.subpathsOfDirectory(atPath: folder.path) {
            #expect(FileManager.default.contents(atPath: folder[name])?.contains("yesterday".utf8) != true)
        }

        transport.answer { _ in RawResponse(status: 200, text: teaJSON) }
        let bob = try client("bob", token: "bob's")
        let second = try await open(bob)
        let ticket = try second.ticket(id, for: rename, using: bob)
        _ = try await second.enqueue(rename, using: bob).value
        #expect(try await ticket.status.attempts == 0)

        try await jar.setCookie("sid=today", from: "https://shop.example")
        try await second.register(client("ada", token: "today"))
        #expect(try await ticket.value == tea)
        #expect(try transport.last.headers[.authorization] == "Bearer today")
        #expect(try transport.last.headers[.cookie] == "sid=today")
        try await second.close()
    }

    @Test func aClientsSecretsFollowNoJobToAnotherServer() async throws {
        let staging = try transport.client(name: "app") { Auth.bearer("staging") }
        let queue = try await open(staging)
        let ticket = try await queue.enqueue(rename, using: staging) { QueueOptions(delay: .seconds(3600)) }
        let follower = try await queue.enqueue(rename, using: staging)
        try await queue.register(
            staging.with {
                BaseURL("https://live.example")
                Auth.bearer("live")
            })
        try await ticket.cancel()
        _ = try await follower.value
        #expect(try transport.last.url.origin.host == "shop.example" && transport.last.headers[.authorization] == nil)
        try await queue.close()
    }

    @Test func aClientsSecretsStayOffTheDiskAlsoForItsServersSecureForm() async throws {
        let client = try Client("http://shop.example") {
            Use(transport)
            Auth.bearer("hunter2")
        }
        let queue = try await open(client)
        try await queue.enqueue(Request<Void>(.post, "https://shop.example/todos"), using: client).value
        try await queue.close()
        #expect(try transport.last.headers[.authorization] == "Bearer hunter2")
        for name in try FileManager.default.subpathsOfDirectory(atPath: folder.path) {
            let holdsSecret = FileManager.default.contents(atPath: folder[name])?.contains("hunter2".utf8) == true
            #expect(!holdsSecret, "\(name)")
        }
    }

    @Test func aTransportCanSeeWhatAJobAsksOfIt() async throws {
        let client = try transport.client()
        let queue = try await open(client)
        _ = try await queue.enqueue(rename, using: client) { QueueOptions(atMostOnce: true, publicOnly: true) }.value
        #expect(transport.requests.map(\.method) == [.head, .patch])
        #expect(transport.requests.map(\.transfer.connectsOnly) == [true, false])
        #expect(transport.requests.allSatisfy { $0.transfer.publicOnly && $0.transfer.usesFreshConnection })
        try await queue.close()
    }

    @Test func aJobGoesAsThePersonWhoQueuedIt() async throws {
        let ada = try transport.client { Auth.bearer("ada") }
        let queue = try await open(ada)
        _ = try await queue.enqueue(rename, using: ada.with { Auth.bearer("bob") }).value
        _ = try await queue.enqueue(rename.with { Auth.none }, using: ada).value
        #expect(transport.requests.map { $0.headers[.authorization] } == ["Bearer bob", nil])

        let stranger = try ada.with { Credential.bearer("eve") }
        #expect(try await failure { try await queue.enqueue(rename, using: stranger) }.kind == .invalidRequest)
        #expect(
            try await failure { try await queue.enqueue(rename, using: ada) { CookieJar() } }.kind == .invalidRequest)
        try await queue.close()
    }

    @Test func aLoginThatExpiredHoldsItsJobsUntilTheNextLogin() async throws {
        transport.answer { request in
            if request.url.target == "/api/login" { return RawResponse(status: 200, headers: [.setCookie: "sid=1"]) }
            return RawResponse(status: request.headers[.cookie] == "sid=1" ? 200 : 401, text: teaJSON)
        }
        let client = try transport.client { CookieJar() }
        let queue = try await open(client)
        let ticket = try await queue.enqueue(rename, using: client)
        try await eventually { try await ticket.status.state != .running && !transport.requests.isEmpty }
        #expect(try await ticket.status.state == .waiting)
        try await client.send(Request<Void>(.post, "login"))
        #expect(try await ticket.value == tea)
        try await queue.close()
    }

    @Test func aRefusalIsTypedAndCanBeRetried() async throws {
        transport.answer { _ in RawResponse(status: 422, text: #"{"error":{"message":"no"}}"#) }
        let client = try transport.client()
        let queue = try await open(client)
        let ticket = try await queue.enqueue(rename, using: client)
        #expect(try await failure { try await ticket.value }.serverError is TodoError)
        #expect(try await ticket.status.reason == .rejected)
        try await queue.enqueue(Request<Void>(.delete, "x") { Expect(422) }, using: client).value

        transport.answer { _ in RawResponse(status: 200, text: teaJSON) }
        try await ticket.retry()
        #expect(try await ticket.value == tea)
        try await ticket.remove()
        #expect(try await failure { try await ticket.value }.kind == .queue)
        try await queue.close()
    }

    @Test func jobOptionsTakeEffect() async throws {
        let client = try transport.client()
        let queue = try await open(client)
        let gate = try await queue.enqueue(rename, using: client) { QueueOptions(delay: .seconds(3600)) }
        let old = try await queue.enqueue(rename, using: client) { QueueOptions(replace: "title") }
        let new = try await queue.enqueue(rename, using: client) { QueueOptions(key: "k", replace: "title") }
        let star = try await queue.enqueue(Request<Void>(.put, "star/{{after/id}}"), using: client) {
            QueueOptions(after: new.id)
        }
        #expect(try await queue.enqueue(rename, using: client) { QueueOptions(key: "k") }.id == new.id)
        let other = RenameTodo(id: 7, title: "Other").with { Header(.idempotencyKey, "k") }
        #expect(try await failure { try await queue.enqueue(other, using: client) }.kind == .queue)
        try await queue.enqueue(Request<Void>(.post, "aside"), using: client) { QueueOptions.parallel }.value

        try await new.hold()
        try await gate.cancel()
        #expect(try await new.status.state == .held)
        try await new.release()
        try await star.value
        #expect(transport.targets == ["/api/aside", "/api/todos/7", "/api/star/7"])
        let replaced = try await failure { try await old.value }
        #expect(replaced.kind == .undelivered && replaced.message.contains("replaced") && !replaced.mayHaveBeenSent)

        for bad in [QueueOptions(lane: "a\nb"), QueueOptions(maxAttempts: 0), QueueOptions(credential: "shop")] {
            #expect(
                try await failure { try await queue.enqueue(rename, using: client) { bad } }.kind == .invalidRequest)
        }
        try await queue.close()
    }

    @Test func aDeliveredWriteInvalidatesTheCacheAndIsObserved() async throws {
        transport.answer { _ in RawResponse(status: 200, headers: [.cacheControl: "max-age=600"], text: teaJSON) }
        let client = try transport.client(caching: ResponseCache())
        let methods = Recorder<HTTPMethod>()
        client.observe { methods.add($0.request.method) }
        let queue = try await open(client)
        let read = Request<Todo>("todos/7")
        try await client.send(read)
        _ = try await queue.enqueue(read, using: client).value
        _ = try await queue.enqueue(rename, using: client).value
        #expect(try await client.response(for: read).source == .network)
        #expect(transport.requests.count == 4 && methods.items == [.get, .get, .patch, .get])
        try await queue.close()
    }

    @Test func aJobExpiresByTheQueuesClock() async throws {
        let clock = ManualClock()
        let client = try transport.client()
        transport.goOffline()
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client], time: clock)
        let ticket = try await queue.enqueue(rename, using: client) { QueueOptions(expire: .seconds(3600)) }
        clock.advance(by: .seconds(3601))
        #expect(try await failure { try await ticket.value }.kind == .undelivered)
        #expect(try await ticket.status.reason == .expired)
        try await queue.close()
    }

    @Test func namesMustDifferAndShowNoPath() async throws {
        let client = try Client("https://chat.example/bot-s3cret")
        let error = try await failure { try await open(client, client) }
        #expect(error.message.contains("https://chat.example") && !error.message.contains("s3cret"))
        try await open(client, Client("https://chat.example/bot-other")).close()
    }

    @Test func aQueueHasOneOwner() async throws {
        let queue = try await open()
        let error = try await failure { try await open() }
        #expect(error.kind == .queue && error.message.contains("\(ProcessInfo.processInfo.processIdentifier)"))
        try await queue.close()
        #expect(try await failure { try await queue.enqueue(rename, using: transport.client()) }.kind == .queue)
    }

    @Test func theDaemonIsNotGivenWhatItCannotRun() async throws {
        let queue = RequestQueue.daemon(socket: folder["none.sock"])
        let plain = try Client("https://shop.example")
        for part in [Use(PartTests.Stamp(name: "x")), Use(transport), Credential.bearer("t")] as [any RequestPart] {
            let error = try await failure { try await queue.enqueue(rename, using: plain.with { part }) }
            #expect(error.kind == .invalidRequest && error.message.hasPrefix("the daemon cannot"))
        }
        let error = try await failure { try await queue.enqueue(rename, using: plain) }
        #expect(error.kind == .queue && error.message.contains("no daemon") && !error.mayHaveBeenSent)
    }

    @Test(.timeLimit(.minutes(5))) func drainingEndsWhenNothingMoreCanBeDelivered() async throws {
        transport.answer { request in
            if request.url.origin.host == "down.example" { throw RequestError(.offline, "refused", request: request) }
            return RawResponse(status: request.url.origin.host == "locked.example" ? 401 : 200)
        }
        let client = try transport.client { CookieJar() }
        let queue = try await open(client)
        for host in ["down", "locked"] {
            try await queue.enqueue(rename, using: client) {
                BaseURL("https://\(host).example")
                QueueOptions.parallel
            }
        }
        for _ in 0..<20 { try await queue.enqueue(rename, using: client) }
        #expect(try await queue.drain(timeout: .seconds(3600)) == false)
        #expect(try await queue.pending().map(\.url.origin.host) == ["down.example", "locked.example"])
        try await queue.close()
    }

    @Test func drainingCanWaitForTheNetwork() async throws {
        let clock = ManualClock()
        let client = try transport.client()
        transport.goOffline()
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client], time: clock)
        try await queue.enqueue(rename, using: client)
        async let isEmpty = queue.drain(timeout: .seconds(3600), waitsForNetwork: true)
        try await eventually {
            clock.advance(by: .seconds(1))
            return transport.requests.count > 5
        }
        transport.answer { _ in RawResponse(status: 200) }
        try await eventually {
            clock.advance(by: .seconds(1))
            return try await queue.pending().isEmpty
        }
        #expect(try await isEmpty)
        try await queue.close()
    }

    @Test func extremeOptionsAreAcceptedOrRefusedWithoutATrap() async throws {
        let client = try transport.client()
        let queue = try await open(client)
        let long = Duration.seconds(Int64.max)
        let negative = Duration.seconds(Int64.min)
        let extremes = [
            QueueOptions(delay: long), QueueOptions(delay: negative), QueueOptions(expire: long),
            QueueOptions(expire: negative), QueueOptions(priority: .max), QueueOptions(priority: .min),
            QueueOptions(maxAttempts: .max), QueueOptions(retryOn: [.min]), QueueOptions(at: .distantFuture),
            QueueOptions(at: Date(timeIntervalSince1970: .nan)), QueueOptions(at: Date(timeIntervalSince1970: 1e300)),
        ]
        for options in extremes {
            do {
                try await queue.enqueue(rename, using: client) { options }.remove()
            } catch let error as RequestError {
                #expect(error.kind == .invalidRequest || error.message.contains("running"))
            }
        }
        try await queue.drain(timeout: negative)
        try await queue.close()
    }

    @Test func drainingWaitsForASlowProbeThatIsUnderWay() async throws {
        let client = try transport.client { QueueOptions.parallel }
        transport.goOffline()
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client], time: ManualClock())
        let later = try await queue.enqueue(rename, using: client) { QueueOptions(delay: .seconds(3600)) }
        try await queue.enqueue(rename, using: client)
        #expect(try await queue.drain(timeout: .seconds(60)) == false)
        transport.answer { _ in
            try await Task.sleep(for: .milliseconds(300))
            try await later.cancel()
            return RawResponse(status: 200)
        }
        #expect(try await queue.drain(timeout: .seconds(60)))
        try await queue.close()
    }
}
