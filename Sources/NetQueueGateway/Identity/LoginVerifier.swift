import NetQueueCache
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import Synchronization

/// Decides when to put a login to the ``IdentityCheck``, and applies the result to the ``IdentityDirectory``.
///
/// A login is checked when a request brings it. If the server is out of reach and jobs depend on the result, it is tried
/// again in the background. The login that a person's jobs use is not checked again, but an earlier one of theirs is.
final class LoginVerifier: Sendable {
    /// How long a request waits for a check. The check then goes on, and the request is an identity of its own.
    private static let maxWait = Duration.seconds(5)
    private static let maxBackoff = Duration.seconds(300)
    private static let maxEntries = 256

    private typealias Check = (isDone: SharedFuture<Bool>, deadline: Duration)

    private struct Entry {
        var login: Login
        let firstSeen: Duration
        var result = IdentityCheck.Result.unavailable
        /// How often the server has given a result, from which `notBefore` backs off.
        var answers = 0
        var notBefore = Duration.zero
        /// Whether the last check timed out. Requests then do not wait for the next.
        var isLinkSlow = false
        var running: Check?
    }

    private struct State {
        var entries: [Digest: Entry] = [:]
        var isRetrying = false
        /// Set when there may be a login to retry that the current round has not seen.
        var needsRetry = false
        var hasWarned = false
    }

    private let check: IdentityCheck
    private let directory: IdentityDirectory
    private let time = SystemTime()
    private let state = Mutex(State())

    init(check: IdentityCheck, directory: IdentityDirectory) {
        self.check = check
        self.directory = directory
    }

    /// Whether ``verify(_:)`` has anything to do. It does no I/O.
    func isDue(_ login: Login) -> Bool {
        guard login.person != nil else { return false }
        let person = directory.person(of: login)
        if person?.logins.last == login.id { return false }
        guard let entry = state.withLock({ $0.entries[login.id] }), time.uptime < entry.notBefore else { return true }
        return entry.result == .accepted && person.map(directory.needsLogin) ?? true
    }

    /// Checks a login if that is due, and waits a short time for the result.
    func verify(_ login: Login) async throws {
        guard isDue(login) else { return }
        let (isDone, deadline) = start(login)
        _ = try await isDone.value(by: deadline, on: time)
        verifyLater(login)
    }

    /// Keeps trying to check a login that has no result yet, for as long as jobs depend on it.
    func verifyLater(_ login: Login) {
        guard isDue(login) else { return }
        let isIdle = state.withLock { state in
            guard entry(for: login, in: &state).result == .unavailable else { return false }
            state.needsRetry = true
            return !exchange(&state.isRetrying, with: true)
        }
        guard isIdle else { return }
        // The task does not keep the verifier alive, so it ends when a reload has replaced the gateway.
        Task { [weak self, time, delivery = directory.upstream.delivery] in
            for round in 1... {
                let shortest = min(delivery.retry.backoffMin, delivery.probeMax)
                try await time.sleep(
                    for: RetryPolicy.backoff(afterAttempt: round, from: shortest, to: delivery.probeMax, jitter: 0.5))
                guard await self?.retry() == true else { return }
            }
        }
    }

    /// Checks the logins that jobs depend on, in the order of their coming. Returns whether to do so again.
    private func retry() async -> Bool {
        let unchecked = state.withLock { state in
            state.needsRetry = false
            return state.entries.values.filter { $0.result == .unavailable }.sorted { $0.firstSeen < $1.firstSeen }
        }
        let logins = await directory.withJobs(among: unchecked.map(\.login)).filter(isDue)
        for login in logins { _ = try? await start(login).isDone.value(by: time.uptime + Self.maxBackoff, on: time) }
        return state.withLock { state in
            state.isRetrying = state.needsRetry || logins.contains { state.entries[$0.id]?.result == .unavailable }
            return state.isRetrying
        }
    }

    private func entry(for login: Login, in state: inout State) -> Entry {
        if state.entries[login.id] == nil, state.entries.count >= Self.maxEntries,
            let oldest = state.entries.min(by: { $0.value.firstSeen < $1.value.firstSeen })
        {
            state.entries[oldest.key] = nil
        }
        var entry = state.entries[login.id] ?? Entry(login: login, firstSeen: time.uptime)
        entry.login = login
        state.entries[login.id] = entry
        return entry
    }

    /// Starts a check, unless one is running for this login.
    private func start(_ login: Login) -> Check {
        state.withLock { state in
            let entry = entry(for: login, in: &state)
            if let running = entry.running { return running }
            let running: Check = (SharedFuture(), time.uptime + (entry.isLinkSlow ? .zero : Self.maxWait))
            state.entries[login.id]?.running = running
            Task {
                await run(login)
                running.isDone.resolve(true)
            }
            return running
        }
    }

    private func run(_ login: Login) async {
        let start = time.uptime
        var result = await check.result(for: login)
        let isLinkSlow = result == .unavailable && time.uptime - start >= Self.maxWait / 2
        do {
            try await apply(result, to: login)
        } catch {
            Log.warning("the gateway for \(directory.upstream.name) could not save a caller's login: \(error)")
            result = .unproven
        }
        state.withLock { state in
            guard var entry = state.entries[login.id] else { return }
            entry.running = nil
            entry.isLinkSlow = isLinkSlow
            entry.result = result
            if result != .unavailable {
                entry.notBefore = time.uptime + min(.seconds(1 << min(entry.answers, 10)), Self.maxBackoff)
                entry.answers += 1
            }
            state.entries[login.id] = entry
        }
    }

    private func apply(_ result: IdentityCheck.Result, to login: Login) async throws {
        switch result {
        case .accepted:
            // An earlier token that is still good displaces the newer one only if the server refuses that.
            if directory.person(of: login).map(directory.needsLogin) ?? true { try await directory.join(login) }
        case .refused:
            try await directory.remove(login)
        case .pathIsPublic:
            if state.withLock({ exchange(&$0.hasWarned, with: true) }) { return }
            directory.queue.events.warn(
                "the identity_check of \(directory.upstream.name) also accepts a caller with no login, so it proves "
                    + "nothing, and each login stays an identity of its own")
        case .unproven, .unavailable:
            break
        }
    }
}
