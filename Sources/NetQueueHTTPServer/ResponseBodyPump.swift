internal import CMicroHTTPD
import FoundationEssentials
import Glibc
import NetQueueCore

/// A reply's body, read from its source no faster than the client takes it. Confined to the loop.
final class ResponseBodyPump {
    private enum State {
        case flowing
        case complete
        case failed
    }

    private let connection: ServerConnection
    private var state = State.flowing
    private var unsent = Data()
    private var isLibraryWaiting = false
    private var producer: CheckedContinuation<Void, Never>?

    init(on connection: ServerConnection) { self.connection = connection }

    /// Feeds the library from `body`, staying at most one chunk ahead of it.
    func pump(_ body: RawBody) async {
        var remaining = body.length ?? .max
        var last = Data()
        do {
            for try await chunk in body where !chunk.isEmpty {
                guard chunk.count <= remaining else { return finish(as: .failed) }
                remaining -= chunk.count
                // The bytes that would make the reply look whole wait until its source has ended well.
                if remaining == 0 { last = chunk } else { await offer(chunk) }
                if state != .flowing { return }
            }
            await offer(last)
            finish(as: body.length == nil || remaining == 0 ? .complete : .failed)
        } catch {
            finish(as: .failed)
        }
    }

    /// Answers the library's request for more, in the terms of `MHD_ContentReaderCallback`.
    func fill(_ space: UnsafeMutableRawBufferPointer) -> Int {
        if !unsent.isEmpty {
            let count = min(space.count, unsent.count)
            unsent.prefix(count).withUnsafeBytes { space.copyMemory(from: $0) }
            unsent = unsent.dropFirst(count)
            if unsent.isEmpty { producer.take()?.resume() }
            return count
        }
        switch state {
        case .flowing:
            isLibraryWaiting = true
            connection.suspend()
            return 0
        case .complete:
            return nq_end_of_stream
        case .failed:
            if connection.isHTTP10 { resetConnection() }
            return nq_end_with_error
        }
    }

    func abandon() {
        state = .failed
        unsent = Data()
        isLibraryWaiting = false
        producer.take()?.resume()
    }

    private func offer(_ chunk: Data) async {
        if !unsent.isEmpty { await withCheckedContinuation { producer = $0 } }
        guard state == .flowing else { return }
        unsent = chunk
        wakeLibrary()
    }

    private func finish(as ending: State) {
        if state == .flowing { state = ending }
        wakeLibrary()
    }

    private func wakeLibrary() {
        if exchange(&isLibraryWaiting, with: false) { connection.resume() }
    }

    /// HTTP/1.0 has no chunks, so an orderly close would pass for the end of the body. See connect(2) on AF_UNSPEC.
    private func resetConnection() {
        var nowhere = sockaddr()
        _ = connect(connection.socket, &nowhere, socklen_t(MemoryLayout<sockaddr>.size))
    }
}
