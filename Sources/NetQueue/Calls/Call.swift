import Dispatch
import Synchronization

/// A handle on a request under way, for code that wants callbacks or control instead of `await`.
///
///     client.call(Request<[Todo]>("todos"))
///         .onSuccess { show($0) }
///         .onFailure { report($0) }
///
/// A call runs to its end whether or not the handle is kept. A handler that is attached late still fires, once.
public final class Call<Value: Sendable>: Sendable {
    /// Something that happened to a call. No release will add a case.
    public enum Event: Sendable {
        /// The call began.
        case started
        /// Bytes moved.
        case progress(TransferProgress)
        /// One of its requests ended.
        case trace(Trace)
        /// The call ended. Nothing follows.
        case finished(Result<Value, any Error>)
    }

    typealias Listener = @Sendable (Event) -> Void
    typealias Work = @Sendable (Call) async throws -> Value

    private struct State {
        /// Nil once the call has been started or cancelled.
        var work: Work?
        var task: Task<Void, Never>?
        /// What a late listener is told. Of a run of progress events only the last is kept.
        var history: [Event] = []
        var listeners: [Listener] = []
        /// Non-nil while the call is suspended.
        var sleepers: [CheckedContinuation<Void, Never>]?

        var hasFinished: Bool { if case .finished = history.last { true } else { false } }

        mutating func emit(_ event: Event) {
            if hasFinished { return }
            if case .progress = event, case .progress = history.last { history.removeLast() }
            history.append(event)
            for listener in listeners { listener(event) }
            if hasFinished { listeners = [] }
        }
    }

    private let state: Mutex<State>
    /// Carries events to tasks, so that a slow handler of the app's cannot hold them up.
    let relay = DispatchQueue(label: "netqueue.call")
    let brake: TransferBrake
    /// Cancels the call that this one follows from.
    private let cancelSource: (@Sendable () -> Void)?

    init(brake: TransferBrake, cancelSource: (@Sendable () -> Void)? = nil, work: @escaping Work) {
        state = Mutex(State(work: work))
        self.brake = brake
        self.cancelSource = cancelSource
    }

    /// Begins a call that was made to start later. Doing so again has no effect.
    @discardableResult
    public func start() -> Self {
        state.withLock { state in
            guard let work = state.work.take() else { return }
            state.emit(.started)
            state.task = Task { await self.run(work) }
        }
        return self
    }

    /// Ends the call, and any that it follows from, with `CancellationError`.
    public func cancel() {
        let task = state.withLock { state in
            state.work = nil
            state.emit(.finished(.failure(CancellationError())))
            return state.task.take()
        }
        task?.cancel()
        cancelSource?()
        resume()
    }

    /// Holds the transfer still, and keeps back the result, until ``resume()``.
    public func suspend() {
        state.withLock { $0.sleepers = $0.sleepers ?? [] }
        brake.set(on: true)
    }

    /// Lets a suspended call go on.
    public func resume() {
        brake.set(on: false)
        for sleeper in state.withLock({ $0.sleepers.take() }) ?? [] { sleeper.resume() }
    }

    /// The result. Asking starts the call, and cancelling the task that asks cancels it.
    public var value: Value {
        get async throws {
            try await withTaskCancellationHandler {
                try await withCheckedThrowingContinuation { continuation in
                    listen(on: relay) { if case .finished(let result) = $0 { continuation.resume(with: result) } }
                    start()
                }
            } onCancel: {
                cancel()
            }
        }
    }

    /// What has happened so far, and then what happens, up to the end.
    public var events: AsyncStream<Event> {
        AsyncStream { continuation in
            listen(on: relay) { event in
                continuation.yield(event)
                if case .finished = event { continuation.finish() }
            }
        }
    }

    /// Events join the queue under the lock, which keeps them in order. No handler ever runs under it.
    func listen(on queue: DispatchQueue, _ handler: @escaping Listener) {
        let listener: Listener = { event in queue.async { handler(event) } }
        state.withLock { state in
            for event in state.history { listener(event) }
            if !state.hasFinished { state.listeners.append(listener) }
        }
    }

    func emit(_ event: Event) { state.withLock { $0.emit(event) } }

    private func run(_ work: Work) async {
        await waitWhileSuspended()
        let result: Result<Value, any Error>
        do {
            result = .success(try await work(self))
        } catch {
            result = .failure(error)
        }
        await waitWhileSuspended()
        emit(.finished(result))
    }

    private func waitWhileSuspended() async {
        await withCheckedContinuation { continuation in
            if state.withLock({ $0.sleepers?.append(continuation) }) == nil { continuation.resume() }
        }
    }
}
