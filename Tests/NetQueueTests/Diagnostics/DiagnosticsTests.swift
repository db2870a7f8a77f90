import Foundation
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct DiagnosticsTests {
    let login = Request<Void>(.post, "login") {
        Query("key", "s3cret")
        Auth.bearer("s3cret")
        Header("X-Anything", "s3cret")
        Body.json(["user": "ada", "password": "s3cret"])
    }

    @Test func anObserverSeesEachRequestUntilCancelled() async throws {
        let transport = FakeTransport()
        let client = try transport.client { Use(ManualClock()) }
        let lines = Recorder<String>()
        let subscription = client.observe { lines.add($0.description) }
        try await client.send(login)
        transport.goOffline()
        _ = try await failure { try await client.with { APIVersion("v2") }.send(Request<Void>("x")) }
        subscription.cancel()
        _ = try await failure { try await client.send(login) }
        #expect(
            lines.items == [
                "POST https://shop.example/api/login?key=*** -> 200 in 0s",
                "GET https://shop.example/api/v2/x -> connection refused in 0s",
            ])
    }

    @Test(arguments: [false, true]) func theLogHidesSecretsUnlessAsked(reveals: Bool) async throws {
        let log = Recorder<String>()
        let transport = FakeTransport(headers: [.setCookie: "sid=s3cret"], text: "s3cret")
        let client = try transport.client { TrafficLog(revealingSecrets: reveals) { log.add($0) } }
        try await client.send(login)
        _ = try await failure { try await client.send(Request<Todo>("x")) }
        #expect(log.items.map { $0.contains("s3cret") } == [reveals, reveals])
        #expect(log.items.first?.contains("> Content-Type: application/json") == true)
    }

    @Test(arguments: [
        Body.json(["user": "ada", "password": "s3cret"]), .form(["user": "ada", "api_key": "s3cret"]),
        .multipart([FormPart("token", "s3cret"), FormPart("user", "ada")]),
    ])
    func aCurlCommandHidesSecretsUnlessAsked(body: Body) async throws {
        let client = try FakeTransport().client()
        let masked = try await client.curlCommand(for: login.with { body })
        #expect(!masked.contains("s3cret") && masked.contains("ada"))
        let whole = try await client.curlCommand(for: login.with { body }, revealingSecrets: true)
        #expect(whole.components(separatedBy: "s3cret").count == 5)
    }

    @Test(arguments: [
        Data("it's \"$(echo x)\" `echo y` $HOME \\n %s\nline\r\n\n".utf8), Data("@it's $(echo x) é".utf8),
        Data("-v\n".utf8), Data(0...255), Data(repeating: 0x61, count: 140_000),
    ])
    func aShellRunsTheCurlCommandAndSendsTheSameBytes(body: Data) async throws {
        let folder = try TemporaryFolder()
        try body.write(to: URL(filePath: folder["it's"]))
        let server = try LoopbackServer()
        let client = try Client(server.url().description)
        for source in [Body.data(body), .file(folder["it's"])] {
            let request = Request<Void>(.put, "a/../[1-2]") {
                Query("q", "$(x)")
                Header("X-Odd", "a'b \"$(echo c)\"")
                Header("X-Empty", "")
                source
            }
            let command = try await client.curlCommand(for: request, revealingSecrets: true)
            try Data(command.utf8).write(to: URL(filePath: folder["script"]))
            let shell = Process()
            shell.executableURL = URL(filePath: "/bin/sh")
            shell.arguments = [folder["script"]]
            shell.environment = ["PATH": "/usr/local/bin:/usr/bin:/bin"]
            shell.standardError = FileHandle.nullDevice
            try shell.run()
            try await eventually { !shell.isRunning }
            try #require(shell.terminationStatus == 0)
            let arrived = try #require(server.requests.last)
            #expect(arrived.body == body && arrived.method == "PUT" && arrived.target == "/a/../[1-2]?q=%24%28x%29")
            #expect(arrived.headers["X-Odd"] == "a'b \"$(echo c)\"" && arrived.headers["X-Empty"] == "")
        }
        #expect(server.requests.count == 2)
    }

    @Test func printingShowsNoSecret() async throws {
        let client = try FakeTransport(headers: [.setCookie: "sid=s3cret"]).client { Auth.bearer("s3cret") }
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ticket = try await queue.enqueue(login, using: client)
        let pages = client.pages(from: login) { _ in nil }
        for thing in [client, queue, ticket, pages, try await ticket.response, try await ticket.status] as [Any] {
            #expect(!"\(thing) \(String(reflecting: thing))".contains("s3cret"))
        }
        try await queue.close()
    }
}
