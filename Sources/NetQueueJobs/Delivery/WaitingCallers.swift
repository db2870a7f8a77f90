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

/// The callers that are waiting, by their jobs and by their destinations.
final class WaitingCallers: Sendable {
    private struct State {
        var byJob: [JobID: WaitingCaller] = [:]
        /// By origin and then by group. An entry goes when its callers are released.
        var byDestination: [Origin: [String?: [JobID: WaitingCaller]]] = [:]
    }

    private let state = Mutex(State())

    subscript(id: JobID) -> WaitingCaller? { state.withLock { $0.byJob.isEmpty ? nil : $0.byJob[id] } }

    /// Of two callers with the same key, and so the same job, the first gets the answer.
    func add(_ caller: WaitingCaller, for id: JobID) {
        state.withLock { state in
            guard state.byJob[id] == nil else { return }
            state.byJob[id] = caller
            guard let destination = caller.destination else { return }
            state.byDestination[destination.origin, default: [:]][destination.group, default: [:]][id] = caller
        }
    }

    func remove(_ caller: WaitingCaller, for id: JobID) {
        caller.release()
        state.withLock { state in
            guard state.byJob[id] === caller else { return }
            state.byJob[id] = nil
            guard let origin = caller.destination?.origin else { return }
            let group = caller.destination?.group
            state.byDestination[origin]?[group]?[id] = nil
            if state.byDestination[origin]?[group]?.isEmpty == true { state.byDestination[origin]?[group] = nil }
            if state.byDestination[origin]?.isEmpty == true { state.byDestination[origin] = nil }
        }
    }

    /// Ends the waits for a destination that will not answer soon.
    func releaseAll(at destination: Destination) {
        let callers = state.withLock { $0.byDestination[destination.origin]?.removeValue(forKey: destination.group) }
        for caller in (callers ?? [:]).values { caller.release() }
    }

    /// Ends the waits for the groups that cannot reach an origin.
    func releaseAll(at origin: Origin, inGroupsWhere isOutOfReach: (String?) -> Bool) {
        let groups = state.withLock { state in state.byDestination[origin].map { Array($0.keys) } } ?? []
        for group in groups where isOutOfReach(group) { releaseAll(at: Destination(origin: origin, group: group)) }
    }
}
