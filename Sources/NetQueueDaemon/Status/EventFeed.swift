import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire
import Synchronization

/// Serves `GET /v1/events` as server-sent events.
///
/// All readers share one ``EventRing``, and each has only a position in it. So an event costs the same however many
/// have stopped reading, and is encoded once. While nobody listens, the feed costs nothing.
final class EventFeed: Sendable {
    /// Encoding runs on the event loop, so a larger chunk would delay other requests.
    private static let eventsPerChunk = 64
    /// Each chunk costs the event loop a write. So the more readers there are, the longer each waits for more events.
    private static let pausePerReader = Duration.microseconds(250)

    private struct State {
        var ring = EventRing()
        var readerCount = 0
        var subscription: EventHub.Subscription?
        /// The readers that have read everything.
        var waiting: [ObjectIdentifier: AsyncStream<Void>.Continuation] = [:]
        var isClosed = false
    }

    /// The response body for one client.
    private final class Reader: BodyStream {
        let position: Mutex<Int>
        let wakeup = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        private let feed: EventFeed
        private let hasStarted = Atomic(false)

        init(of feed: EventFeed, from position: Int) {
            self.feed = feed
            self.position = Mutex(position)
        }

        deinit { feed.remove(ObjectIdentifier(self)) }

        func read() async throws -> Data? {
            // The stream opens with an SSE comment, which tells the client that the subscription has begun.
            if !hasStarted.exchange(true, ordering: .relaxed) { return Data(": listening\n\n".utf8) }
            return try await feed.nextChunk(for: self)
        }
    }

    private let queue: JobQueue
    private let state = Mutex(State())

    init(_ queue: JobQueue) { self.queue = queue }

    func respond() throws -> RawResponse {
        let position = try state.withLock { state in
            guard !state.isClosed else { throw QueueError.stopped }
            state.readerCount += 1
            state.subscription = state.subscription ?? queue.events.observe { self.add($0) }
            return state.ring.end
        }
        return RawResponse(
            status: 200, headers: [.contentType: "text/event-stream", .cacheControl: "no-store"],
            body: RawBody(stream: Reader(of: self, from: position)))
    }

    /// Ends every stream, after its client has read the buffered events.
    func close() { wakeReaders { $0.isClosed = true } }

    private func add(_ events: [QueueEvent]) {
        let now = Date()
        wakeReaders { state in
            for event in events { state.ring.add(event, at: now) }
        }
    }

    private func wakeReaders(after change: (inout State) -> Void) {
        let waiting = state.withLock { state in
            change(&state)
            return exchange(&state.waiting, with: [:])
        }
        for reader in waiting.values { reader.yield() }
    }

    private func remove(_ reader: ObjectIdentifier) {
        state.withLock { state in
            state.waiting[reader] = nil
            state.readerCount -= 1
            guard state.readerCount == 0 else { return }
            state.subscription = nil
            state.ring = EventRing()
        }
    }

    private func nextChunk(for reader: Reader) async throws -> Data? {
        var wakeups = reader.wakeup.stream.makeAsyncIterator()
        while true {
            let (read, isClosed, readerCount) = state.withLock { state in
                let read = reader.position.withLock { state.ring.read(from: &$0, upTo: Self.eventsPerChunk) }
                if read.entries.isEmpty { state.waiting[ObjectIdentifier(reader)] = reader.wakeup.continuation }
                return (read, state.isClosed, state.readerCount)
            }
            if let first = read.entries.first {
                let settings = queue.settings
                let gap = read.hasGap ? try EventView(type: "gap", at: first.time).serverSentEvent : Data()
                return try read.entries.reduce(into: gap) { $0 += try $1.text(settings: settings) }
            }
            guard !isClosed, await wakeups.next() != nil else { return nil }
            if readerCount > 4 { try await SystemTime().sleep(for: Self.pausePerReader * readerCount) }
        }
    }
}

/// The latest events. A reader that falls further behind than it holds has a gap.
struct EventRing {
    static let capacity = 4096

    final class Entry: Sendable {
        let event: QueueEvent
        let time: Date
        private let encoded = Mutex<Data?>(nil)

        init(_ event: QueueEvent, at time: Date) {
            self.event = event
            self.time = time
        }

        /// The first reader encodes the event for all. It is empty for one that the feed does not show.
        func text(settings: QueueSettings) throws -> Data {
            try encoded.withLock { encoded in
                let text = try encoded ?? EventView(event, at: time, settings: settings)?.serverSentEvent ?? Data()
                encoded = text
                return text
            }
        }
    }

    private var entries: [Entry] = []
    /// The position of the next event.
    private(set) var end = 0

    mutating func add(_ event: QueueEvent, at time: Date) {
        let entry = Entry(event, at: time)
        if end < Self.capacity { entries.append(entry) } else { entries[end % Self.capacity] = entry }
        end += 1
    }

    /// Returns the events from `position`, and advances it.
    func read(from position: inout Int, upTo count: Int) -> (hasGap: Bool, entries: [Entry]) {
        let hasGap = end - position > Self.capacity
        // It goes on from the middle, or a slow reader would have a gap after every few events.
        if hasGap { position = end - Self.capacity / 2 }
        let positions = (position..<end).prefix(count)
        position += positions.count
        return (hasGap, positions.map { entries[$0 % Self.capacity] })
    }
}

extension EventView {
    fileprivate var serverSentEvent: Data {
        get throws { try Data("event: \(type)\ndata: ".utf8) + WireCoding.encode(self) + "\n\n".utf8 }
    }

    /// Nil for an event that only the log and status show.
    init?(_ event: QueueEvent, at now: Date, settings: QueueSettings) {
        switch event {
        case .job(let change):
            self.init(change.job, at: now, settings: settings)
            if change.wasRemoved { state = "removed" }
        case .progress(let change, let progress):
            self.init(change.job, at: now, settings: settings)
            type = "progress"
            state = JobState.running.rawValue
            self.progress = JobView.Progress(progress)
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
        case .loginRetried(let partition):
            self.init(
                state: "login_retried", origin: settings.originName(of: partition), group: partition.group, at: now)
        case .storeFailed(let message):
            self.init(type: "storage", at: now)
            error = message
        case .warning, .link:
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
