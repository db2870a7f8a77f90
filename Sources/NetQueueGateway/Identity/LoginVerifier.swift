import NetQueueCache
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Decides when to put a login to the ``IdentityCheck``, and applies the result to the ``IdentityDirectory``.
///
/// A login is checked when a request brings it, and when the server first answers one of the gateway's jobs after an
/// outage. The login that a person's jobs use is not checked again, but an earlier one of theirs is.
final class LoginVerifier: Sendable {
    /// How long a request waits for a check. The check then goes on, and the request is an identity of its own.
    private static let maxWait = Duration.seconds(5)
    private static let maxBackoff = Duration.seconds(300)
    private static let maxEntries = 256

    private struct Entry {
        var login: Login
        let firstSeen: Duration
        var result: IdentityCheck.Result?
        var answers = 0
        var notBefore = Duration.zero
        var running: (isDone: SharedFuture<Bool>, deadline: Duration)?
    }

    private struct State {
        var entries: [Digest: Entry] = [:]
        /// Set while checks time out, so that each request does not wait for one.
        var isLinkSlow = false
        var isCatchingUp = false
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
    }

    /// Checks the logins that came while the server was out of reach, oldest first. `stored` is that of a job which
    /// the server has just answered, and which may be from before a restart.
    func serverDidAnswer(stored: Login?) {
        if let stored, isDue(stored) { state.withLock { _ = entry(for: stored, in: &$0) } }
        let unchecked = state.withLock { state -> [Login] in
            if state.isCatchingUp { return [] }
            let entries = state.entries.values.filter { $0.result == nil && $0.notBefore <= time.uptime }
            state.isCatchingUp = !entries.isEmpty
            return entries.sorted { $0.firstSeen < $1.firstSeen }.map(\.login)
        }
        if unchecked.isEmpty { return }
        Task {
            for login in unchecked where isDue(login) {
                _ = try? await start(login).isDone.value(by: time.uptime + Self.maxBackoff, on: time)
            }
            let hasMore = state.withLock { state in
                state.isCatchingUp = false
                // Each login gets one try, so that a check which keeps failing is not repeated for every job.
                for login in unchecked where state.entries[login.id]?.result == nil {
                    state.entries[login.id]?.result = .unavailable
                }
                return state.entries.values.contains { $0.result == nil }
            }
            if hasMore { serverDidAnswer(stored: nil) }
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
    private func start(_ login: Login) -> (isDone: SharedFuture<Bool>, deadline: Duration) {
        state.withLock { state in
            if let running = entry(for: login, in: &state).running { return running }
            let running = (SharedFuture<Bool>(), time.uptime + (state.isLinkSlow ? .zero : Self.maxWait))
            state.entries[login.id]?.running = running
            Task {
                await run(login)
                running.0.resolve(true)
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
            state.isLinkSlow = isLinkSlow
            guard var entry = state.entries[login.id] else { return }
            entry.running = nil
            entry.result = result == .unavailable ? nil : result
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
