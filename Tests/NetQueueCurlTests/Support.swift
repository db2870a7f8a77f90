import FoundationEssentials
import NetQueueCore
import NetQueueCurl
import Synchronization
import Testing

/// Sends a request without any proxy that the environment names.
func send(
    _ method: HTTPMethod = .get, _ url: RawURL, headers: Headers = [:], body: RawBody = .empty,
    options: (inout TransferOptions) -> Void = { _ in }
) async throws -> RawResponse {
    var request = RawRequest(method, url, headers: headers, body: body)
    request.transfer.proxy = ""
    options(&request.transfer)
    return try await CurlTransport().send(request)
}

func failure(of work: () async throws -> some Any) async throws -> RequestError {
    try await #require(throws: RequestError.self) { _ = try await work() }
}

extension RawResponse {
    func text() async throws -> String { String(decoding: try await body.collect(upTo: 1 << 20), as: UTF8.self) }
}

/// A body that yields the given pieces, and then ends or fails.
final class ScriptedBody: BodyStream {
    private let pieces: Mutex<[String]>
    private let fails: Bool
    private let delay: Duration

    init(_ pieces: [String], thenFails fails: Bool = false, delay: Duration = .zero) {
        self.pieces = Mutex(pieces)
        self.fails = fails
        self.delay = delay
    }

    func read() async throws -> Data? {
        try await Task.sleep(for: delay)
        if let piece = pieces.withLock({ $0.isEmpty ? nil : $0.removeFirst() }) { return Data(piece.utf8) }
        if fails { throw InputError("the disk is gone") }
        return nil
    }
}

/// A value that a server's thread and a test share.
final class Shared<Value: Sendable>: Sendable {
    private let storage: Mutex<Value>

    init(_ value: Value) { storage = Mutex(value) }

    var value: Value { storage.withLock { $0 } }
    func update(_ change: (inout Value) -> Void) { storage.withLock { change(&$0) } }
}
