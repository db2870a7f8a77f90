import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Renews tokens, once for everyone who waits: in this process by sharing a task, and between processes by a lease.
actor Refresher {
    typealias Renew = @Sendable (CredentialRecord) async throws -> Renewal

    /// A renewal starts from one state of one credential.
    private struct Start: Hashable {
        let key: String
        let revision: String
        let renewals: Int
    }

    /// The setbacks in a row of one renewal.
    private struct Backoff {
        /// These are left to the caller's own retries, so that a passing fault costs no extra wait.
        private static let freeFailures = 2

        let start: Start
        private(set) var cause = ""
        /// The uptime before which the token endpoint is not asked again.
        private(set) var notBefore = Duration.zero
        private var failures = 0

        init(_ start: Start) { self.start = start }

        mutating func record(_ setback: Renewal.Setback, at uptime: Duration) {
            failures += 1
            var wait = Duration.zero
            if setback.wasReached, failures > Self.freeFailures {
                wait = RetryPolicy.backoff(
                    afterAttempt: failures - Self.freeFailures, from: .milliseconds(250), to: .seconds(15),
                    jitter: .random(in: 0...1))
            }
            cause = setback.cause + (setback.retryAfter.map { ", and asked for a wait of \($0.roughText)" } ?? "")
            notBefore = uptime + max(wait, setback.retryAfter ?? .zero)
        }
    }

    /// By the credential's key.
    private var backoffs: [String: Backoff] = [:]
    private var waiters: [Start: [AsyncThrowingStream<CredentialRecord, any Error>.Continuation]] = [:]
    /// Grants that the storage would not take. The old refresh token is spent, so these are the only way on.
    private var unsaved: [Start: Renewal] = [:]

    /// Returns the credential with a newer token or secret than `stale` has, once that is stored.
    ///
    /// A caller that is cancelled stops waiting, but the renewal goes on, or a rotated token would be lost.
    func record(after stale: CredentialRecord, in slot: CredentialSlot, renew: @escaping Renew) async throws
        -> CredentialRecord
    {
        let start = Start(key: slot.key, revision: stale.revision, renewals: stale.renewals)
        let (results, continuation) = AsyncThrowingStream.makeStream(of: CredentialRecord.self)
        waiters[start, default: []].append(continuation)
        if waiters[start]?.count == 1 {
            Task(executorPreference: EventLoop.background) { await self.fly(from: start, in: slot, renew: renew) }
        }
        for try await record in results { return record }
        throw CancellationError()
    }

    private func fly(from start: Start, in slot: CredentialSlot, renew: Renew) async {
        let result: Result<CredentialRecord, any Error>
        do {
            result = .success(try await renewUnlessDone(from: start, in: slot, renew: renew))
        } catch {
            result = .failure(slot.explaining(error))
        }
        for waiter in waiters.removeValue(forKey: start) ?? [] { waiter.yield(with: result) }
    }

    private func renewUnlessDone(from start: Start, in slot: CredentialSlot, renew: Renew) async throws
        -> CredentialRecord
    {
        let isStillStale: @Sendable (CredentialRecord) -> Bool = {
            $0.revision == start.revision && $0.renewals == start.renewals
        }
        let seen = try await slot.load()
        guard isStillStale(seen) else { return seen }
        // A grant that could not be stored outranks a refusal, which another process got for the token it replaced.
        if unsaved[start] == nil { try slot.checkForRefusal(in: seen) }
        var backoff = backoffs[slot.key].flatMap { $0.start == start ? $0 : nil } ?? Backoff(start)
        guard slot.time.uptime >= backoff.notBefore else { throw slot.setback(backoff.cause) }

        return try await Lease(storage: slot.leases, key: "lease/" + slot.key).holding {
            let record = try await slot.load()
            guard isStillStale(record) else { return record }
            if unsaved[start] == nil { try slot.checkForRefusal(in: record) }

            let renewal = if let kept = unsaved[start] { kept } else { try await renew(record) }
            if case .unavailable(let setback) = renewal {
                backoff.record(setback, at: slot.time.uptime)
                backoffs[slot.key] = backoff
                throw slot.setback(backoff.cause)
            }
            backoffs[slot.key] = nil
            if case .granted = renewal { unsaved[start] = renewal }
            let saved = try await slot.modify { [now = slot.time.now] in
                if isStillStale($0) { $0.apply(renewal, at: now) }
            }
            unsaved[start] = nil
            if case .refused(let cause) = renewal, isStillStale(saved) { throw slot.refusal(cause) }
            return saved
        }
    }
}
