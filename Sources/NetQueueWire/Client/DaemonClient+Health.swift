import FoundationEssentials
import NetQueueCore

extension DaemonClient {
    package func status() async throws -> Reply<StatusView> { try await call(request(.get, "/v1/status")) }
    package func doctor() async throws -> Reply<DoctorReport> {
        try await call(request(.get, "/v1/doctor").withoutTimeout)
    }

    @discardableResult
    package func flush() async throws -> Reply<ChangeCount> {
        try await call(request(.post, "/v1/flush").withoutTimeout)
    }

    /// Without a destination: all.
    @discardableResult
    package func setPaused(_ isPaused: Bool, destination: String?, group: String?) async throws -> Reply<ChangeCount> {
        let query: Query = [("destination", destination), ("group", group)]
        return try await call(request(.post, isPaused ? "/v1/pause" : "/v1/resume", query))
    }

    /// Returns once the daemon is listening on the caller's behalf, so that nothing later is missed.
    package func events() async throws -> Events {
        let response = try await send(request(.get, "/v1/events").withoutTimeout)
        return Events(client: self, chunks: response.body.makeAsyncIterator())
    }

    /// Server-sent events, of which the daemon writes each one's data on a single line.
    package struct Events: Sendable {
        fileprivate let client: DaemonClient
        fileprivate var chunks: RawBody.AsyncIterator
        fileprivate var buffer = Data()

        /// The next event, or nil when the daemon ends the stream.
        package mutating func next() async throws -> Reply<EventView>? {
            while true {
                if let end = buffer.firstIndex(of: UInt8(ascii: "\n")) {
                    let line = buffer[..<end]
                    buffer = buffer[end...].dropFirst()
                    if line.starts(with: "data:".utf8) { return try client.decode(Data(line.dropFirst(5).trimmed)) }
                } else if let chunk = try await chunks.next() {
                    buffer = Data(buffer) + chunk
                } else {
                    return nil
                }
            }
        }
    }
}
