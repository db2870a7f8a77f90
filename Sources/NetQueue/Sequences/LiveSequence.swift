import Synchronization

/// Values that come as things happen. Each loop over it starts afresh, and holds nothing once it has ended.
///
/// A value is produced only when the loop asks for it, so nothing piles up behind a slow reader.
public struct LiveSequence<Element: Sendable>: AsyncSequence, Sendable {
    private let start: @Sendable () -> any SequenceSource<Element>

    init(_ start: @escaping @Sendable () -> any SequenceSource<Element>) { self.start = start }

    /// Starts a reading of the sequence.
    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(source: start()) }

    /// One reading of a sequence. Its copies share their position, and it may be kept in an actor's property.
    public struct AsyncIterator: AsyncIteratorProtocol, Sendable {
        fileprivate let source: any SequenceSource<Element>
        /// The source's own isolation would let a second call in at each `await`.
        private let turns = KeyedLock<Bool>()

        fileprivate init(source: any SequenceSource<Element>) { self.source = source }

        /// Waits for the next value, or returns nil at the end.
        public func next() async throws -> Element? { try await turns.withLock { try await source.next() } }
    }
}

/// The state of one reading of a ``LiveSequence``. It is asked by one task at a time.
protocol SequenceSource<Element>: Actor {
    associatedtype Element: Sendable

    func next() async throws -> Element?
}

/// Wakes one reader when something has changed. Any number of changes before it looks count as one.
final class ChangeSignal: Sendable {
    private let channel = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
    private let hasFinished = Atomic(false)

    var isFinished: Bool { hasFinished.load(ordering: .relaxed) }

    func raise() { channel.continuation.yield() }

    /// Makes every later wait return false.
    func finish() {
        hasFinished.store(true, ordering: .relaxed)
        channel.continuation.finish()
    }

    /// Waits for a change, or for `timeout`. Returns false if the signal is finished or the task is cancelled.
    func wait(atMost timeout: Duration?, on clock: any TimeSource) async -> Bool {
        let timer = timeout.map { timeout in
            Task { [deadline = clock.uptime + timeout] in
                try await clock.sleep(until: deadline)
                raise()
            }
        }
        defer { timer?.cancel() }
        for await _ in channel.stream { return !Task.isCancelled && !isFinished }
        return false
    }
}

/// Undoes a subscription when it is released.
final class Cleanup: Sendable {
    private let action: @Sendable () -> Void

    init(_ action: @escaping @Sendable () -> Void) { self.action = action }

    deinit { action() }
}
