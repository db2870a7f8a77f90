import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// The socket API, as typed calls. They throw ``DaemonRefusal`` or ``DaemonUnreachable``.
///
///     let daemon = DaemonClient()
///     let receipt = try await daemon.submit(Submission(.post, target)).value
///     let job = try await daemon.waitForEnd(of: receipt.id).value
package struct DaemonClient: Sendable {
    package typealias Query = [(name: String, text: String?)]
    package typealias ProgressHandler = @Sendable (TransferProgress) -> Void

    /// A decoded reply, with the JSON that it came as.
    package struct Reply<Value: Sendable>: Sendable {
        package let value: Value
        package let json: Data
    }

    package let socket: String
    let transport: any Transport
    let time: any TimeSource

    package init(
        socket: String = DaemonSocket.find(), transport: (any Transport)? = nil, time: any TimeSource = SystemTime()
    ) {
        self.socket = socket
        self.transport = transport ?? SocketTransport(path: socket)
        self.time = time
    }

    func request(_ method: HTTPMethod, _ path: String, _ query: Query = []) -> RawRequest {
        let pairs = query.compactMap { name, text in text.map { "\(name)=\($0.utf8.percentEncoded())" } }
        let target = pairs.isEmpty ? path : path + "?" + pairs.joined(separator: "&")
        return RawRequest(method, RawURL(origin: Origin(isSecure: false, host: "netqueue"), target: target))
    }

    /// Returns the response only if it is a success.
    func send(_ request: RawRequest) async throws -> RawResponse {
        let response = try await transport.send(request)
        guard response.isSuccess else { throw try await DaemonRefusal(response) }
        return response
    }

    func call<Value: Decodable>(_ request: RawRequest) async throws -> Reply<Value> {
        try decode(await send(request).body.collect(upTo: Limits.responseInMemory))
    }

    func decode<Value: Decodable>(_ json: Data) throws -> Reply<Value> {
        guard let value = try? WireCoding.decode(Value.self, from: json) else {
            throw DaemonUnreachable(socket: socket, cause: .notUnderstood)
        }
        return Reply(value: value, json: json)
    }
}

extension RawRequest {
    func carrying(_ value: some Encodable) throws -> RawRequest {
        var request = self
        request.headers[.contentType] = "application/json"
        request.body = RawBody(try WireCoding.encode(value))
        return request
    }

    /// For a call whose answer takes as long as the backlog is large, or comes only when something happens.
    var withoutTimeout: RawRequest {
        var request = self
        request.transfer.timeout = .longest
        return request
    }
}
