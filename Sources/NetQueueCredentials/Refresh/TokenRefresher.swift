import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// Coalesces ``Authenticator``'s token refreshes: within a process by sharing a task, and across processes by a lease.
actor TokenRefresher {
    typealias Refresh = @Sendable (CredentialRecord) async throws -> RefreshResult

    /// Identifies the token to be replaced. Callers with the same version share one refresh.
    private struct TokenVersion: Hashable {
        let key: String
        let revision: String
        let refreshCount: Int
    }

    /// The exponential backoff after consecutive temporary failures of one refresh.
    private struct Backoff {
        /// The first failures add no delay to the caller's own retries, so that a brief fault costs no extra wait.
        private static let failuresBeforeBackoff = 2

        let version: TokenVersion
        private(set) var cause = ""
        /// The uptime before which the token endpoint is not asked again.
        private(set) var notBefore = Duration.zero
        private var failures = 0

        init(_ version: TokenVersion) { self.version = version }

        mutating func record(_ failure: RefreshResult.TemporaryFailure, at uptime: Duration) {
            failures += 1
            var wait = Duration.zero
            if failure.wasReached, failures > Self.failuresBeforeBackoff {
                wait = RetryPolicy.backoff(
                    afterAttempt: failures - Self.failuresBeforeBackoff, from: .milliseconds(250), to: .seconds(15),
                    jitter: .random(in: 0...1))
            }
            cause = failure.cause + (failure.retryAfter.map { ", and asked for a wait of \($0.roughText)" } ?? "")
            notBefore = uptime + max(wait, failure.retryAfter ?? .zero)
        }
    }

    /// Keyed by the credential's storage key.
    private var backoffs: [String: Backoff] = [:]
    private var waiters: [TokenVersion: [AsyncThrowingStream<CredentialRecord, any Error>.Continuation]] = [:]
    /// New tokens that could not be stored, kept for the next try because the old refresh token is already spent.
    private var unsaved: [TokenVersion: RefreshResult] = [:]

    /// Returns the credential with a newer token or secret than `stale` has, once that is stored.
    ///
    /// A cancelled caller stops waiting, but the refresh continues, since a rotated token would otherwise be lost.
    func refreshed(after stale: CredentialRecord, in handle: CredentialHandle, refresh: @escaping Refresh) async throws
        -> CredentialRecord
    {
        let version = TokenVersion(key: handle.key, revision: stale.revision, refreshCount: stale.refreshCount)
        let (results, continuation) = AsyncThrowingStream.makeStream(of: CredentialRecord.self)
        waiters[version, default: []].append(continuation)
        if waiters[version]?.count == 1 {
            Task {
                await self.refreshAndNotify(from: version, in: handle, refresh: refresh)
            }
        }
        for try await record in results { return record }
        throw CancellationError()
    }

    private func refreshAndNotify(from version: TokenVersion, in handle: CredentialHandle, refresh: Refresh) async {
        let result: Result<CredentialRecord, any Error>
        do {
            result = .success(try await refreshIfStale(from: version, in: handle, refresh: refresh))
        } catch {
            result = .failure(handle.requestError(error))
        }
        for waiter in waiters.removeValue(forKey: version) ?? [] { waiter.yield(with: result) }
    }

    private func refreshIfStale(from version: TokenVersion, in handle: CredentialHandle, refresh: Refresh) async throws
        -> CredentialRecord
    {
        let isStillStale: @Sendable (CredentialRecord) -> Bool = {
            $0.revision == version.revision && $0.refreshCount == version.refreshCount
        }
        let seen = try await handle.load()
        guard isStillStale(seen) else { return seen }
        // An unsaved token overrides a stored refusal, which another process got by using the spent refresh token.
        if unsaved[version] == nil { try handle.checkForRefusal(in: seen) }
        var backoff = backoffs[handle.key].flatMap { $0.version == version ? $0 : nil } ?? Backoff(version)
        guard handle.time.uptime >= backoff.notBefore else { throw handle.temporaryFailure(backoff.cause) }

        return try await RefreshLease(storage: handle.leases, key: "lease/" + handle.key).withLease {
            let record = try await handle.load()
            guard isStillStale(record) else { return record }
            if unsaved[version] == nil { try handle.checkForRefusal(in: record) }

            let result = if let kept = unsaved[version] { kept } else { try await refresh(record) }
            if case .unavailable(let failure) = result {
                backoff.record(failure, at: handle.time.uptime)
                backoffs[handle.key] = backoff
                throw handle.temporaryFailure(backoff.cause)
            }
            backoffs[handle.key] = nil
            if case .granted = result { unsaved[version] = result }
            let saved = try await handle.modify { [now = handle.time.now] in
                if isStillStale($0) { $0.apply(result, at: now) }
            }
            unsaved[version] = nil
            if case .refused(let cause) = result, isStillStale(saved) { throw handle.refusal(cause) }
            return saved
        }
    }
}

/// A lock between processes that share a storage. ``TokenRefresher`` holds it during a token request.
///
/// The holder rewrites the value as a heartbeat. A waiter takes over once it has seen no change for `timeout`, so the
/// clocks of two processes are never compared.
struct RefreshLease: Sendable {
    let storage: any Storage
    let key: String
    var timeout = Duration.seconds(8)

    func withLease<Value: Sendable>(
        isolation: isolated (any Actor)? = #isolation, _ body: () async throws -> Value
    ) async throws -> Value {
        let holder = SecureRandom.bytes(16)
        try await acquire(as: holder)
        let heartbeat = Task {
            while true {
                try await SystemTime().sleep(for: timeout / 8)
                await replace(heldBy: holder, with: holder + SecureRandom.bytes(8))
            }
        }
        let result: Result<Value, any Error>
        do { result = .success(try await body()) } catch { result = .failure(error) }
        heartbeat.cancel()
        await replace(heldBy: holder, with: nil)
        return try result.get()
    }

    private func acquire(as holder: Data) async throws {
        var lastSeen: (value: Data, since: ContinuousClock.Instant)?
        while true {
            let abandoned = lastSeen.flatMap { $0.since.duration(to: .now) > timeout ? $0.value : nil }
            guard let current = try await take(as: holder, from: abandoned) else { return }
            if current != lastSeen?.value { lastSeen = (current, .now) }
            try await SystemTime().sleep(for: .milliseconds(25))
        }
    }

    /// Takes the lease if it is free or still has the `abandoned` value. Returns the holder's value, or nil on success.
    private func take(as holder: Data, from abandoned: Data?) async throws -> Data? {
        do {
            return try await storage.modify(key) { value in
                guard value == nil || value == abandoned else { return value }
                value = holder
                return nil
            }
        } catch let error as StorageError where error.kind == .damaged {
            try await storage.write(holder, for: key)
            return nil
        }
    }

    /// Errors are ignored: the lease then just times out, whereas throwing would lose the holder's new token.
    private func replace(heldBy holder: Data, with new: Data?) async {
        try? await storage.update(key, durability: .durable) { $0?.starts(with: holder) == true ? new : $0 }
    }
}
