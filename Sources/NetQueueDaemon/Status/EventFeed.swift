import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire
import Synchronization

/// Serves `GET /v1/events` as server-sent events. Each client has its own subscription to the queue, so the feed costs
/// nothing while nobody listens.
final class EventFeed: Sendable {
    private struct Subscribers {
        var lastID = 0
        var readers: [Int: AsyncStream<Void>.Continuation] = [:]
        var isClosed = false
    }

    private let queue: JobQueue
    private let state = Mutex(Subscribers())

    init(_ queue: JobQueue) { self.queue = queue }

    func respond() throws -> RawResponse {
        let (signals, signal) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        let id = try state.withLock { state in
            guard !state.isClosed else { throw QueueError.stopped }
            state.lastID += 1
            state.readers[state.lastID] = signal
            return state.lastID
        }
        let shared = SharedEventBuffer()
        let subscription = queue.events.observe { [queue] events in
            let now = Date()
            let settings = queue.settings
            shared.buffer.withLock { buffer in
                for view in events.compactMap({ EventView($0, at: now, settings: settings) }) { buffer.add(view) }
            }
            signal.yield()
        }
        let reader = EventStreamBody(shared: shared, signals: signals) {
            subscription.cancel()
            self.state.withLock { $0.readers[id] = nil }
        }
        return RawResponse(
            status: 200, headers: [.contentType: "text/event-stream", .cacheControl: "no-store"],
            body: RawBody(stream: reader))
    }

    /// Ends every stream, after its client has read the buffered events.
    func close() {
        let readers = state.withLock { state in
            state.isClosed = true
            return Array(state.readers.values)
        }
        for reader in readers { reader.finish() }
    }
}

/// Shared by the subscription and the stream, so that the subscription does not retain the stream.
private final class SharedEventBuffer: Sendable {
    let buffer = Mutex(EventBuffer())
}

/// The response body for one client. `onEnd` runs when the HTTP server drops it.
private final class EventStreamBody: BodyStream {
    /// Encoding runs on the event loop, so a larger chunk would delay other requests.
    private static let eventsPerChunk = 64

    private let shared: SharedEventBuffer
    private let signals: AsyncStream<Void>
    private let onEnd: @Sendable () -> Void
    private let hasStarted = Atomic(false)

    init(shared: SharedEventBuffer, signals: AsyncStream<Void>, onEnd: @escaping @Sendable () -> Void) {
        self.shared = shared
        self.signals = signals
        self.onEnd = onEnd
    }

    deinit { onEnd() }

    func read() async throws -> Data? {
        // The stream opens with an SSE comment, which tells the client that the subscription has begun.
        if !hasStarted.exchange(true, ordering: .relaxed) { return Data(": listening\n\n".utf8) }
        var signals = signals.makeAsyncIterator()
        repeat {
            let events = shared.buffer.withLock { $0.take(upTo: Self.eventsPerChunk) }
            if events.isEmpty { continue }
            return try events.reduce(into: Data()) { text, event in
                text += try Data("event: \(event.type)\ndata: ".utf8) + WireCoding.encode(event) + "\n\n".utf8
            }
        } while await signals.next() != nil
        return nil
    }
}

/// A bounded buffer of the events that one client has yet to read. One `gap` event replaces those that overflow.
struct EventBuffer {
    static let capacity = 4096

    private var events: ArraySlice<EventView> = []
    private var isOverflowing = false

    mutating func add(_ event: EventView) {
        // Dropping goes on until the buffer is half empty, or a slow client would get a gap after every few events.
        if events.count <= Self.capacity / 2 { isOverflowing = false }
        guard !isOverflowing else { return }
        isOverflowing = events.count >= Self.capacity
        events.append(isOverflowing ? EventView(type: "gap", at: event.at) : event)
    }

    mutating func take(upTo count: Int) -> [EventView] {
        let taken = Array(events.prefix(count))
        events = taken.count == events.count ? [] : events.dropFirst(taken.count)
        return taken
    }
}

extension EventView {
    /// Nil for an event that only the log and status show.
    init?(_ event: QueueEvent, at now: Date, settings: QueueSettings) {
        switch event {
        case .job(let change):
            self.init(change.job, at: now, settings: settings)
            if change.wasRemoved { state = "removed" }
        case .destination(let destination, let state, let cause):
            self.init(
                state: state.rawValue, origin: destination.origin.description, group: destination.group, error: cause,
                at: now)
        case .pause(let destination, let isPaused):
            let state = isPaused ? "paused" : "resumed"
            self.init(state: state, origin: destination?.origin.description, group: destination?.group, at: now)
        case .loginNeeded(let partition, let cause):
            let origin = settings.originName(of: partition)
            self.init(state: "login_needed", origin: origin, group: partition.group, error: cause, at: now)
        case .storeFailed(let message):
            self.init(type: "storage", at: now)
            error = message
        case .warning:
            return nil
        }
    }

    private init(state: String, origin: String?, group: String?, error: String? = nil, at time: Date) {
        self.init(type: "destination", at: time)
        self.state = state
        self.origin = origin
        self.group = group
        self.error = error
    }

    /// A job's event. It leaves out the path, query, headers and key, which may hold secrets.
    init(_ job: QueuedJob, at time: Date, settings: QueueSettings) {
        self.init(type: "job", at: time)
        id = job.id
        state = job.state.rawValue
        reason = job.reason.map { OpenEnum($0) }
        attempts = job.attempts
        origin = settings.originName(of: job.partition)
        group = job.partition.group
        lane = job.options.lane
        status = job.history.last?.status
        error = (job.state == .delivered ? nil : job.note) ?? job.history.last?.error
    }
}

extension QueueSettings {
    /// The partition's origin, or the name of its upstream if that is no longer configured.
    fileprivate func originName(of partition: Partition) -> String {
        destination(of: partition)?.origin.description ?? partition.base.name
    }
}
