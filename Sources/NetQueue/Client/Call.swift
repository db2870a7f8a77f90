import Dispatch
import Synchronization

/// Handlers run here unless they name a queue. The main queue would not do: a Linux program may never drain it.
private let defaultHandlerQueue = DispatchQueue(label: "netqueue.callbacks")

/// Names the queue on which a client's callbacks run: a ``Call``'s handlers, observers, the sink of a ``TrafficLog``
/// and a download's progress.
///
///     let client = try Client("https://shop.example/api") { CallbackQueue(.main) }
public struct CallbackQueue: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Sets the queue. A handler's own `on:` wins over it.
    public init(_ queue: DispatchQueue) { parts = .change { $0.callbackQueue = queue } }
}

extension RequestSettings {
    /// The handler, made to run on the ``CallbackQueue`` if there is one.
    func onCallbackQueue<Input: Sendable>(_ handler: @escaping @Sendable (Input) -> Void) -> @Sendable (Input) -> Void {
        guard let callbackQueue else { return handler }
        return { input in callbackQueue.async { handler(input) } }
    }
}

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
        /// Bytes were sent or received.
        case progress(TransferProgress)
        /// One of its requests ended.
        case trace(Trace)
        /// The call ended. Nothing follows.
        case finished(Result<Value, any Error>)
    }

    typealias EventHandler = @Sendable (Event) -> Void
    typealias Producer = @Sendable (Call) async throws -> Value

    private struct State {
        /// Nil once the call has been started or cancelled.
        var work: Producer?
        var task: Task<Void, Never>?
        /// Replayed to listeners that are attached late. Consecutive progress events are coalesced.
        var history: [Event] = []
        var listeners: [EventHandler] = []
        /// The tasks that wait for `resume()`. Nil unless the call is suspended.
        var resumeWaiters: [CheckedContinuation<Void, Never>]?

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
    /// Delivers events to `value`, `events` and chained calls, so that an app's slow handler cannot delay them.
    private let internalQueue = DispatchQueue(label: "netqueue.call")
    let pauseSwitch: PauseSwitch
    /// Cancels the call that this one was chained to with `then` or `catch`.
    private let cancelUpstream: (@Sendable () -> Void)?
    private let handlerQueue: DispatchQueue

    init(
        pauseSwitch: PauseSwitch, handlerQueue: DispatchQueue, cancelUpstream: (@Sendable () -> Void)? = nil,
        work: @escaping Producer
    ) {
        self.handlerQueue = handlerQueue
        state = Mutex(State(work: work))
        self.pauseSwitch = pauseSwitch
        self.cancelUpstream = cancelUpstream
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

    /// Ends the call, and any that it was chained to, with `CancellationError`.
    public func cancel() {
        let task = state.withLock { state in
            state.work = nil
            state.emit(.finished(.failure(CancellationError())))
            return state.task.take()
        }
        task?.cancel()
        cancelUpstream?()
        resume()
    }

    /// Pauses the transfer, and withholds the result, until ``resume()``.
    public func suspend() {
        state.withLock { $0.resumeWaiters = $0.resumeWaiters ?? [] }
        pauseSwitch.set(on: true)
    }

    /// Lets a suspended call go on.
    public func resume() {
        pauseSwitch.set(on: false)
        for waiter in state.withLock({ $0.resumeWaiters.take() }) ?? [] { waiter.resume() }
    }

    /// The result. Asking starts the call, and cancelling the task that asks cancels it.
    public var value: Value {
        get async throws {
            try await withTaskCancellationHandler {
                try await withCheckedThrowingContinuation { continuation in
                    listen(on: internalQueue) {
                        if case .finished(let result) = $0 { continuation.resume(with: result) }
                    }
                    start()
                }
            } onCancel: {
                cancel()
            }
        }
    }

    /// All events of the call, from its start to its end, including those that have already happened.
    public var events: AsyncStream<Event> {
        AsyncStream { continuation in
            listen(on: internalQueue) { event in
                continuation.yield(event)
                if case .finished = event { continuation.finish() }
            }
        }
    }

    /// Calls `handler` when the call begins.
    @discardableResult
    public func onStart(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable () -> Void) -> Self {
        listen(on: queue) { if case .started = $0 { handler() } }
    }

    /// Calls `handler` as bytes are sent or received.
    @discardableResult
    public func onProgress(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (TransferProgress) -> Void)
        -> Self
    {
        listen(on: queue) { if case .progress(let progress) = $0 { handler(progress) } }
    }

    /// Calls `handler` with the record of each request.
    @discardableResult
    public func onTrace(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (Trace) -> Void) -> Self {
        listen(on: queue) { if case .trace(let trace) = $0 { handler(trace) } }
    }

    /// Calls `handler` with the result, if there is one.
    @discardableResult
    public func onSuccess(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (Value) -> Void) -> Self {
        listen(on: queue) { if case .finished(.success(let value)) = $0 { handler(value) } }
    }

    /// Calls `handler` with the error, if the call fails or is cancelled.
    @discardableResult
    public func onFailure(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (any Error) -> Void) -> Self {
        listen(on: queue) { if case .finished(.failure(let error)) = $0 { handler(error) } }
    }

    /// Calls `handler` when the call ends, however it ends.
    @discardableResult
    public func onCompletion(
        on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (Result<Value, any Error>) -> Void
    ) -> Self {
        listen(on: queue) { if case .finished(let result) = $0 { handler(result) } }
    }

    /// A call that passes this one's result to `next`. A failure skips `next`.
    @discardableResult
    public func then<New>(_ next: @escaping @Sendable (Value) async throws -> New) -> Call<New> {
        chained { try await next(self.value) }
    }

    /// A call that recovers from this one's failure. Cancellation is not recovered from.
    @discardableResult
    public func `catch`(_ recover: @escaping @Sendable (any Error) async throws -> Value) -> Call<Value> {
        chained {
            do {
                return try await self.value
            } catch let error where !(error is CancellationError) {
                return try await recover(error)
            }
        }
    }

    private func chained<New>(_ work: @escaping @Sendable () async throws -> New) -> Call<New> {
        let next = Call<New>(
            pauseSwitch: pauseSwitch, handlerQueue: handlerQueue, cancelUpstream: { self.cancel() },
            work: { _ in try await work() })
        listen(on: internalQueue) { event in
            next.start()
            if case .progress(let progress) = event { next.emit(.progress(progress)) }
            if case .trace(let trace) = event { next.emit(.trace(trace)) }
        }
        return next
    }

    /// Replays past events to `handler` and subscribes it to later ones. Events are enqueued under the lock, which
    /// keeps them in order, but handlers run outside it.
    @discardableResult
    private func listen(on queue: DispatchQueue?, _ handler: @escaping EventHandler) -> Self {
        let queue = queue ?? handlerQueue
        let listener: EventHandler = { event in queue.async { handler(event) } }
        state.withLock { state in
            for event in state.history { listener(event) }
            if !state.hasFinished { state.listeners.append(listener) }
        }
        return self
    }

    fileprivate func emit(_ event: Event) { state.withLock { $0.emit(event) } }

    private func run(_ work: Producer) async {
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
            if state.withLock({ $0.resumeWaiters?.append(continuation) }) == nil { continuation.resume() }
        }
    }
}

extension Client {
    /// Sends a request without waiting. With `startingLater`, nothing happens until ``Call/start()``.
    @discardableResult
    public func call<Value>(_ endpoint: some Endpoint<Value>, startingLater: Bool = false) -> Call<Value> {
        // A request that cannot be built fails when it is sent, which the client's queue then reports.
        let own = try? PreparedRequest(endpoint, over: settings).settings.callbackQueue
        return call(endpoint.flow, on: own ?? settings.callbackQueue, startingLater: startingLater)
    }

    /// Sends a flow's requests without waiting. With `startingLater`, nothing happens until ``Call/start()``.
    @discardableResult
    public func call<Value>(_ flow: Flow<Value>, startingLater: Bool = false) -> Call<Value> {
        call(flow, on: settings.callbackQueue, startingLater: startingLater)
    }

    private func call<Value>(_ flow: Flow<Value>, on queue: DispatchQueue?, startingLater: Bool) -> Call<Value> {
        let call = Call<Value>(pauseSwitch: PauseSwitch(), handlerQueue: queue ?? defaultHandlerQueue) { call in
            let hooks = Parts.change { [call] settings in
                settings.transfer.pauseSwitch = call.pauseSwitch
                // A strong capture would be a cycle: the call keeps its traces, whose requests hold this closure.
                settings.transfer.onProgress = { [outer = settings.transfer.onProgress, weak call] progress in
                    outer?(progress)
                    call?.emit(.progress(progress))
                }
                settings.observers.append { call.emit(.trace($0)) }
            }
            return try await flow.run(with { hooks })
        }
        return startingLater ? call : call.start()
    }
}
