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
    ///
    /// Each value goes to one caller, so give each task an iterator of its own.
    public struct AsyncIterator: AsyncIteratorProtocol, Sendable {
        private let reading: Reading

        fileprivate init(source: any SequenceSource<Element>) { reading = Reading(source) }

        /// Waits for the next value. At the end it returns nil, as does every later call.
        public func next() async throws -> Element? { try await reading.next() }
    }

    /// Asks a source for one value at a time. At the end it releases the source, and so all that the source holds.
    private final class Reading: Sendable {
        private let source: Mutex<(any SequenceSource<Element>)?>
        /// The source's own isolation would let a second call in at each `await`.
        private let turns = KeyedLock<Bool>()

        init(_ source: any SequenceSource<Element>) { self.source = Mutex(source) }

        func next() async throws -> Element? {
            try await turns.withLock {
                guard let current = source.withLock({ $0 }) else { return nil }
                let element = try await current.next()
                if element == nil { source.withLock { $0 = nil } }
                return element
            }
        }
    }
}

/// The state of one reading of a ``LiveSequence``. It is asked by one task at a time, and never after a nil.
protocol SequenceSource<Element>: Actor {
    associatedtype Element: Sendable

    func next() async throws -> Element?
}
