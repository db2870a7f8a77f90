import FoundationEssentials
import NetQueueCore
import Synchronization
import TestSupport

@testable import NetQueueHTTPServer

enum SocketKind: CaseIterable {
    case unix
    case tcp
}

typealias AsyncHandler = @Sendable (ServerRequest) async throws -> RawResponse

/// Runs a server that answers each request from a task, as ``withServer(on:limits:replying:_:)`` does.
func withServer(
    on kind: SocketKind = .unix, limits: ServerLimits = ServerLimits(), handler: @escaping AsyncHandler,
    _ body: (RawClient, HTTPServer) async throws -> Void
) async throws {
    try await withServer(
        on: kind, limits: limits, replying: { request, _ in .task { try await handler(request) } }, body)
}

/// Runs a server for as long as `body` takes, which gets a client that is connected to it.
func withServer(
    on kind: SocketKind = .unix, limits: ServerLimits = ServerLimits(), replying handler: @escaping HTTPServer.Handler,
    _ body: (RawClient, HTTPServer) async throws -> Void
) async throws {
    let folder = try TemporaryFolder()
    let address: ListenAddress = kind == .unix ? .unix(path: folder["s"]) : .loopback(host: "127.0.0.1", port: 0)
    let server = try await HTTPServer.start(
        on: ListeningSocket(address, access: .owner), limits: limits, handler: handler)
    try await body(RawClient(server.address), server)
    await server.close()
    withExtendedLifetime(folder) {}
}

/// A value that a test shares with its handler.
final class SharedValue<Value: Sendable>: Sendable {
    private let storage: Mutex<Value>

    init(_ value: Value) { storage = Mutex(value) }

    var value: Value {
        get { storage.withLock { $0 } }
        set { storage.withLock { $0 = newValue } }
    }
}

/// A body whose chunks come from a closure, which is told how many came before.
struct ScriptedBody: BodyStream {
    let calls = SharedValue(0)
    let next: @Sendable (Int) async throws -> Data?

    func read() async throws -> Data? {
        calls.value += 1
        return try await next(calls.value - 1)
    }
}

extension RawResponse {
    init(text: String) { self.init(status: 200, body: RawBody(Data(text.utf8))) }
}
