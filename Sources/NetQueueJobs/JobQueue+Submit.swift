import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

// How a request becomes a job: it is validated, its body is stored, and the state machine accepts it in a commit.

/// The job that a request became, or the one that already had its key.
package struct Acceptance: Sendable {
    package var id: JobID
    package var state: JobState
    package var isNew: Bool
}

/// What the queue works out about a ``NewJob`` before the commit, so that the store's thread does not have to.
struct Admission: Sendable {
    var partition: Partition
    /// Whether the caller chose the key. A generated one needs no check for duplicates.
    var hasOwnKey: Bool
    var quota: Quota
    var body = StoredBody.empty
    var payload: Payload
    /// Its route, if that has `batch` or `compress`.
    var packingRoute: Indirect<Route>?
}

/// A job on its way to the commit. It is a class so that the closures which need it share one copy.
private final class AdmittedJob: Sendable {
    let job: NewJob
    let admission: Admission

    init(_ job: consuming NewJob, _ admission: consuming Admission) {
        self.job = job
        self.admission = admission
    }
}

extension JobQueue {
    /// Queues a request. This is the only way in: the socket API, gateways, imports and embedded queues all use it.
    ///
    /// A small body that is in memory is queued without a task, which is the daemon's hot path. Jobs with such bodies
    /// are accepted in the order of the calls. Any other body is first copied to the spool by the task that is
    /// returned. Cancelling that task abandons the job, unless it is already being committed.
    ///
    /// - Parameters:
    ///   - job: The request and its options.
    ///   - isWanted: Asked just before the commit, so that nothing is queued for a caller who has left.
    ///   - reply: Called once, when the job is on disk or has been refused. It runs on any thread and must not block.
    @discardableResult
    package func submit(
        _ job: consuming NewJob, isWanted: @escaping @Sendable () -> Bool = { true },
        then reply: @escaping @Sendable (Result<Acceptance, any Error>) -> Void
    ) -> Task<Void, Never>? {
        var admission: Admission
        do {
            admission = try admit(&job)
        } catch {
            reply(.failure(error))
            return nil
        }
        if let body = job.body.data, body.count <= StoredBody.inlineLimit {
            admission.body = StoredBody(inline: body)
            admission.payload.inlineBody = body
            commit(job, admission, isWanted: isWanted, then: reply)
            return nil
        }
        return Task(executorPreference: executor) { [self, job, admission] in
            do {
                let stored = try await storeBody(of: job, admission)
                commit(uploadingByRoute(job, size: stored.body.size), stored, isWanted: isWanted, then: reply)
            } catch {
                let size = job.storedSize(admission) + (job.body.length ?? admission.quota.maxSize)
                countRefusal(error, of: admission, size: size)
                reply(.failure(error))
            }
        }
    }

    /// The `async` form of ``submit(_:isWanted:then:)``. If it throws, nothing was stored.
    package func submit(_ job: NewJob, isWanted: @escaping @Sendable () -> Bool = { true }) async throws -> Acceptance {
        try await awaitReply { submit(job, isWanted: isWanted, then: $0) }
    }

    /// Queues a request, and then waits up to `limit` for the server's answer. The job is on disk either way.
    ///
    /// An answer that is returned, even an error, has ended the job as delivered. Without one the job goes on as any
    /// other. `callerHeaders` say who the caller is, and `isConnected` whether it could still be given an answer.
    package func answer(
        to job: NewJob, within limit: Duration, callerHeaders: [Header.Name],
        isConnected: @escaping @Sendable () -> Bool
    ) async throws -> (id: JobID, answer: RawResponse?) {
        var job = job
        job.callerHeaders = callerHeaders
        let (plain, target) = try resolve(job.target, job.options, settings: settings, requiresCredential: false)
        let linkUse = (job.options.metered ?? target.metering).linkUse
        let partition = linkUse == plain.linkUse ? plain : plain.with(linkUse)
        let destination = settings.destination(of: partition)
        let caller = WaitingCaller(destination: destination, isConnected: isConnected)
        let id = try await awaitReply { reply in
            submit(job) { [callers] result in
                // This runs on the store's thread before any claim can, so the attempt always finds the caller.
                if case .success(let accepted) = result { callers.add(caller, for: accepted.id) }
                reply(result)
            }
        }.id
        defer { callers.remove(caller, for: id) }

        let activity = activity(of: [partition])
        if !link.condition.permits(linkUse) || activity.blocks[partition.id] != nil
            || destination.map(activity.status)?.state != .online
        {
            caller.release()
        }
        let timeout = Task(executorPreference: executor) {
            _ = try? await self.wait(for: id, timeout: limit)
            caller.release()
        }
        defer { timeout.cancel() }
        if let answer = await caller.answer() { return (id, answer) }
        // The job is safe, so a store that cannot be read now only costs the caller its answer.
        return (id, try? await storedAnswer(of: id, label: job.options.label))
    }

    /// Throws what submitting the job would for bad input, without storing anything.
    package func check(_ job: NewJob) throws {
        var job = job
        _ = try validate(&job, settings: settings)
    }

    /// Looks up a job's target and credential. A job that names no credential takes its upstream's.
    ///
    /// With `requiresCredential`, one that the job names must exist and be bound to its origin. Otherwise the job is
    /// accepted, and waits for a login.
    func resolve(_ target: JobTarget, _ options: JobOptions, settings: QueueSettings, requiresCredential: Bool) throws
        -> (partition: Partition, target: ResolvedTarget)
    {
        let resolved = try settings.resolve(target, publicOnly: options.publicOnly)
        let identity = try (options.credential ?? resolved.upstream?.credential).map { name in
            let found = identify(name, resolved.url.origin)
            if requiresCredential, options.credential != nil {
                guard let found else { throw InputError("there is no credential named \(name.quoted)") }
                guard found.isBound else {
                    throw InputError("the credential \(name.quoted) is not for \(resolved.url.origin)")
                }
            }
            return found?.identity ?? Identity(name: name)
        }
        let upstream = resolved.upstream?.name
        let partition = lastPartition.withLock { last in
            if let last, last.isMade(of: target.base, upstream: upstream, group: options.group, identity: identity) {
                return last
            }
            let new = Partition(base: target.base, upstream: upstream, group: options.group, identity: identity)
            last = new
            return new
        }
        return (partition, resolved)
    }

    /// Checks a job, and fills in the default expiry. An imported job is checked less, as it was accepted once before.
    private func validate(_ job: inout NewJob, settings: QueueSettings) throws -> (Partition, ResolvedTarget) {
        try job.normalize()
        let isFresh = job.priorState == nil
        let (partition, target) = try resolve(job.target, job.options, settings: settings, requiresCredential: isFresh)
        job.options.expire = job.options.expire ?? target.delivery.expire
        if isFresh { try job.options.checkStartsBeforeExpiry(now: traits.clock.source.now) }
        return (partition, target)
    }

    /// Validates a job, gives it a key if it has none, and works out all of its admission but the body.
    private func admit(_ job: inout NewJob) throws -> Admission {
        guard !isStopping else { throw QueueError.stopped }
        let settings = settings
        let (partition, target) = try validate(&job, settings: settings)
        let hasOwnKey = job.options.key != nil
        if !hasOwnKey { job.options.key = NewJob.makeKey(at: traits.clock.source.now) }
        let maxBacklog = target.delivery.maxBacklog.map { ($0, settings.bases(leadingTo: target.url.origin)) }
        let whenFull = maxBacklog == nil ? .refuse : target.delivery.whenFull
        return Admission(
            partition: partition, hasOwnKey: hasOwnKey,
            quota: Quota(maxSize: settings.maxSize, maxBacklog: maxBacklog, partition: partition, whenFull: whenFull),
            payload: Payload(headers: job.headers, inlineBody: Data()),
            packingRoute: target.route.flatMap { $0.packsRequests ? Indirect(wrappedValue: $0) : nil })
    }

    /// Reads a body that is large or streamed, and returns the admission with it. A spooled body is synced here.
    private func storeBody(of job: NewJob, _ admission: Admission) async throws -> Admission {
        let isLarge = job.body.length ?? .max > StoredBody.inlineLimit
        let limit = isLarge ? try await spaceForBody(of: job, admission) : Limits.requestBody
        let stored: (body: StoredBody, inline: Data, isTruncated: Bool)
        do {
            stored = try await traits.spool.store(job.body, limit: limit)
        } catch  where error.meansDiskFull {
            throw QueueError.diskFull
        }
        guard !stored.isTruncated else {
            traits.spool.discard(stored.body)
            throw limit == Limits.requestBody ? QueueError.bodyTooLarge : admission.quota.maxSizeError
        }
        var admission = admission
        admission.body = stored.body
        admission.payload.inlineBody = stored.inline
        return admission
    }

    /// The job with the `upload` of its route, if its body has turned out large enough for that.
    private func uploadingByRoute(_ job: NewJob, size: Int) -> NewJob {
        guard let target = try? settings.resolve(job.target, publicOnly: job.options.publicOnly),
            let kind = target.route?.upload(
                for: job.method, to: target.url, headers: job.headers, options: job.options, size: size)
        else { return job }
        var job = job
        job.options.upload = kind
        return job
    }

    /// How many bytes of a large body could be kept. Throws before any is read if its length is known not to fit.
    private func spaceForBody(of job: NewJob, _ admission: Admission) async throws -> Int {
        try await committer.read { [folder = traits.folder] machine in
            let store = machine.store
            // A repeat of a known key adds nothing, and a replacement may free as much as it takes.
            if try machine.job(withKey: job.options.key ?? "", in: admission.partition) != nil {
                return Limits.requestBody
            }
            let length = job.body.length ?? 0
            let space =
                admission.quota.maxSize - (job.options.replace == nil ? try store.jobCounts().sizeAgainstLimit : 0)
            guard length <= space else { throw admission.quota.maxSizeError }
            let disk = try folder.map(Files.space)
            guard store.space() != .full, disk.map({ $0.total == 0 || length < $0.free }) ?? true else {
                throw QueueError.diskFull
            }
            return min(space, Limits.requestBody)
        }
    }

    private func commit(
        _ job: NewJob, _ admission: Admission, isWanted: () -> Bool,
        then reply: @escaping @Sendable (Result<Acceptance, any Error>) -> Void
    ) {
        guard isWanted() else {
            traits.spool.discard(admission.body)
            return reply(.failure(CancellationError()))
        }
        let shared = AdmittedJob(job, admission)
        committer.write(.endOfTurn) { machine in
            try machine.accept(shared.job, shared.admission)
        } then: { [self] result in
            switch result {
            case .success(let accepted):
                if !accepted.isNew { traits.spool.discard(shared.admission.body) }
            case .failure(let error):
                // A commit whose sync failed may still turn up after a restart, so only a refusal frees the body.
                if error.isRefusal { traits.spool.discard(shared.admission.body) }
                countRefusal(error, of: shared.admission, size: shared.job.storedSize(shared.admission))
            }
            reply(result)
        }
    }

    /// Waits for the reply to a submission, and passes a cancellation on to the task that stores its body.
    private func awaitReply(
        to submit: (@escaping @Sendable (Result<Acceptance, any Error>) -> Void) -> Task<Void, Never>?
    ) async throws -> Acceptance {
        let storing = Mutex<Task<Void, Never>?>(nil)
        return try await withTaskCancellationHandler {
            try await withUnsafeThrowingContinuation { continuation in
                let task = submit { continuation.resume(with: $0) }
                storing.withLock { $0 = task }
                if Task.isCancelled { task?.cancel() }
            }
        } onCancel: {
            storing.withLock { $0 }?.cancel()
        }
    }

    /// The response of a job that was delivered without this caller: before it repeated its key, or by another daemon.
    private func storedAnswer(of id: JobID, label: String?) async throws -> RawResponse? {
        let job = try await job(id)
        guard job.state == .delivered, job.options.label == label, let stored = job.response, stored.isWhole
        else { return nil }
        let message = try await message(.response, of: id)
        return RawResponse(status: stored.status, headers: message.headers, body: message.body)
    }

    /// Counts and logs `error` if it refuses a job of `size` bytes for want of space.
    private func countRefusal(_ error: any Error, of admission: Admission, size: Int) {
        guard let error = error as? QueueError, case .full(let cause) = error else { return }
        events.countRefusal()
        let quota = admission.quota
        guard error == quota.maxSizeError || error == quota.maxBacklogError else { return }
        let destination = error == quota.maxBacklogError ? settings.destination(of: admission.partition) : nil
        if let count = refusals.record(size: size, quota: quota, at: destination, now: traits.clock.now) {
            events.warn("\(count.counting("job")) refused: \(cause)")
        }
    }
}
