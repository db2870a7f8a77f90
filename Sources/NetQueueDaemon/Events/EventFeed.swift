import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire
import Synchronization

/// `GET /v1/events`. Each reader observes the queue for itself, so with no reader there is no work.
final class EventFeed: Sendable {
    private struct State {
        var lastID = 0
        var readers: [Int: AsyncStream<Void>.Continuation] = [:]
        var isClosed = false
    }

    private let queue: JobQueue
    private let state = Mutex(State())

    init(_ queue: JobQueue) { self.queue = queue }

    func respond() throws -> RawResponse {
        let (signals, signal) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        let id = try state.withLock { state in
            guard !state.isClosed else { throw QueueError.stopped }
            state.lastID += 1
            state.readers[state.lastID] = signal
            return state.lastID
        }
        let inbox = Inbox()
        let subscription = queue.events.observe { [queue] events in
            let (now, settings) = (Date(), queue.settings)
            inbox.backlog.withLock { backlog in
                for view in events.compactMap({ EventView($0, at: now, settings: settings) }) { backlog.add(view) }
            }
            signal.yield()
        }
        let reader = Reader(inbox: inbox, signals: signals) {
            subscription.cancel()
            self.state.withLock { $0.readers[id] = nil }
        }
        return RawResponse(
            status: 200, headers: [.contentType: "text/event-stream", .cacheControl: "no-store"],
            body: RawBody(stream: reader))
    }

    /// Ends every stream, once its reader has had what is left.
    func close() {
        let readers = state.withLock { state in
            state.isClosed = true
            return Array(state.readers.values)
        }
        for reader in readers { reader.finish() }
    }
}

private final class Inbox: Sendable {
    let backlog = Mutex(EventBacklog())
}

private final class Reader: BodyStream {
    /// Encoding more at once would keep the loop from other callers.
    private static let eventsPerChunk = 64

    private let inbox: Inbox
    private let signals: AsyncStream<Void>
    private let onEnd: @Sendable () -> Void
    private let hasGreeted = Atomic(false)

    init(inbox: Inbox, signals: AsyncStream<Void>, onEnd: @escaping @Sendable () -> Void) {
        self.inbox = inbox
        self.signals = signals
        self.onEnd = onEnd
    }

    deinit { onEnd() }

    func read() async throws -> Data? {
        // A comment, so that the reader knows from when on it misses nothing.
        if !hasGreeted.exchange(true, ordering: .relaxed) { return Data(": listening\n\n".utf8) }
        var signals = signals.makeAsyncIterator()
        repeat {
            let events = inbox.backlog.withLock { $0.take(upTo: Self.eventsPerChunk) }
            if events.isEmpty { continue }
            return try events.reduce(into: Data()) { text, event in
                text += try Data("event: \(event.type)\ndata: ".utf8) + WireCoding.encode(event) + "\n\n".utf8
            }
        } while await signals.next() != nil
        return nil
    }
}
