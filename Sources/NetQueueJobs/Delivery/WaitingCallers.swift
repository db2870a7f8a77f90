import NetQueueCore
import Synchronization

/// Someone who has just queued a job and waits a short time for the server's answer, as under `queue_after`.
///
/// Either the attempt claims the caller or the wait ends first, never both. So an answer either reaches the caller
/// and ends the job, or is left to the job's ordinary rules.
final class WaitingCaller: Sendable {
    private enum State {
        case waiting, claimed, released
    }

    let destination: Destination?
    private let isConnected: @Sendable () -> Bool
    private let state = Mutex(State.waiting)
    private let answers = AsyncStream<RawResponse>.makeStream()

    init(destination: Destination?, isConnected: @escaping @Sendable () -> Bool) {
        self.destination = destination
        self.isConnected = isConnected
    }

    /// Returns whether the caller is still there. If so, it waits for ``hand(_:)`` however long that takes.
    func claim() -> Bool { isConnected() && endWait(as: .claimed) }

    var isClaimed: Bool { state.withLock { $0 == .claimed } }

    func hand(_ response: RawResponse) {
        answers.continuation.yield(response)
        answers.continuation.finish()
    }

    /// Ends the wait without an answer, unless an attempt has claimed the caller.
    func release() {
        if endWait(as: .released) { answers.continuation.finish() }
    }

    func answer() async -> RawResponse? { await answers.stream.first { _ in true } }

    private func endWait(as end: State) -> Bool {
        state.withLock { state in
            guard state == .waiting else { return false }
            state = end
            return true
        }
    }
}

typealias Handover = (caller: WaitingCaller, response: RawResponse)

/// The callers that are waiting, by their jobs.
final class WaitingCallers: Sendable {
    private let callers = Mutex<[JobID: WaitingCaller]>([:])

    subscript(id: JobID) -> WaitingCaller? { callers.withLock { $0.isEmpty ? nil : $0[id] } }

    /// Of two callers with the same key, and so the same job, the first gets the answer.
    func add(_ caller: WaitingCaller, for id: JobID) { callers.withLock { $0[id] = $0[id] ?? caller } }

    func remove(_ caller: WaitingCaller, for id: JobID) {
        caller.release()
        callers.withLock { if $0[id] === caller { $0[id] = nil } }
    }

    /// Ends the waits for a destination that will not answer soon.
    func releaseAll(at destination: Destination) {
        for caller in callers.withLock({ $0.values.filter { $0.destination == destination } }) { caller.release() }
    }
}
