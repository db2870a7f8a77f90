import FoundationEssentials
import NetQueueCore
import Synchronization

/// Receives a download's body into memory while its reader is busy with the disk.
///
/// Otherwise every sync would leave bytes waiting in the sender's and the network's buffers, and a break would lose them.
final class ReadAhead: Sendable {
    enum Event: Sendable {
        case received(Data)
        case ended
        case lost(any Error)
        /// The period has passed once more.
        case tick
    }

    /// The bytes that all downloads together may hold.
    private static let limit = 8 << 20
    private static let activeCount = Atomic(0)
    /// Chunks that arrive while the reader is busy are joined up to this size, since each piece costs a write. Larger
    /// ones are passed on without a copy.
    private static let pieceSize = 256 << 10

    /// Nil stands for the next of `pieces`, which may still grow until it is taken.
    private let events = AsyncStream<Event?>.makeStream()
    private let room = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
    private let pieces = Mutex<[Data]>([])

    /// The bytes that have been received and not yet handled.
    var backlog: Int { pieces.withLock { $0.reduce(0) { $0 + $1.count } } }

    private var isFull: Bool { backlog > Self.limit / max(1, Self.activeCount.load(ordering: .relaxed)) }

    /// Passes the events to `handle` until it returns false. A cancellation arrives as `.lost`, after what was received.
    func run(
        _ body: RawBody, tickingEvery period: Duration, by time: any TimeSource, handle: (Event) async throws -> Bool
    ) async throws {
        Self.activeCount.add(1, ordering: .relaxed)
        defer { Self.activeCount.subtract(1, ordering: .relaxed) }
        try await withThrowingTaskGroup { group in
            defer { group.cancelAll() }
            group.addTask { await self.receive(body) }
            group.addTask { [events] in
                while (try? await time.sleep(for: period)) != nil { events.continuation.yield(.tick) }
            }
            for await event in events.stream {
                let event = event ?? .received(pieces.withLock { $0.removeFirst() })
                room.continuation.yield()
                guard try await handle(event) else { return }
            }
            _ = try await handle(.lost(CancellationError()))
        }
    }

    private func receive(_ body: RawBody) async {
        var signals = room.stream.makeAsyncIterator()
        do {
            for try await chunk in body {
                let isNewPiece = pieces.withLock { pieces in
                    let isNew = pieces.last?.count ?? .max >= Self.pieceSize
                    if isNew { pieces.append(chunk) } else { pieces[pieces.count - 1].append(chunk) }
                    return isNew
                }
                if isNewPiece { events.continuation.yield(nil) }
                while isFull, await signals.next() != nil {}
                try Task.checkCancellation()
            }
            events.continuation.yield(.ended)
        } catch {
            events.continuation.yield(.lost(error))
        }
    }
}
