import FoundationEssentials
import NetQueueCore
import NetQueueSystem

extension JobQueue {
    /// Queues a request, and returns only once it is on disk. If it throws, nothing was stored.
    ///
    /// `isWanted` is asked last of all, so that nothing is queued for a caller who is known to have left.
    package func submit(_ job: NewJob, isWanted: @Sendable () -> Bool = { true }) async throws -> Acceptance {
        try await commit(prepare(job), isWanted: isWanted)
    }

    func commit(_ submission: Submission, isWanted: @Sendable () -> Bool = { true }) async throws -> Acceptance {
        var isStored = false
        defer { if !isStored { traits.spool.discard(submission.body) } }
        guard isWanted() else { throw CancellationError() }
        do {
            let acceptance = try await journal.write { try $0.accept(submission) }
            isStored = acceptance.isNew
            return acceptance
        } catch {
            // A commit that failed to sync may still turn up after a restart. If not, its body is an orphan then.
            isStored = !(error is QueueError || error is InputError)
            noteRefusal(error, of: submission, size: submission.size)
            throw error
        }
    }

    /// Does the same without a task, for a body that is in memory and within ``StoredBody/inlineLimit``.
    ///
    /// Unless this throws, `reply` is called on the store's thread, and must return quickly.
    package func submit(
        _ job: consuming NewJob, body: Data, then reply: @escaping @Sendable (Result<Acceptance, any Error>) -> Void
    ) throws {
        var submission = try admit(job)
        (submission.body, submission.payload.inlineBody) = (StoredBody(inline: body), body)
        journal.add { [submission] in
            try $0.accept(submission)
        } then: { [submission] result in
            if case .failure(let error) = result { self.noteRefusal(error, of: submission, size: submission.size) }
            reply(result)
        }
        journal.commit(after: executor)
    }

    /// Queues several requests in order, sharing one sync. Each is accepted or refused on its own.
    package func submit(_ jobs: [NewJob]) async -> [Result<Acceptance, any Error>] {
        var submissions: [Result<Submission, any Error>] = []
        for job in jobs {
            do { submissions.append(.success(try await prepare(job))) } catch { submissions.append(.failure(error)) }
        }
        let results: [Result<Acceptance, any Error>]
        do {
            results = try await journal.write { [submissions] ledger in
                try submissions.map { prepared in
                    guard case .success(let submission) = prepared else {
                        return prepared.flatMap { _ in .failure(QueueError.stopped) }
                    }
                    do {
                        return .success(try ledger.accept(submission))
                    } catch  where error is QueueError || error is InputError {
                        return .failure(error)
                    }
                }
            }
        } catch {
            return jobs.map { _ in .failure(error) }
        }
        for case (.success(let submission), let result) in zip(submissions, results)
        where (try? result.get())?.isNew != true {
            traits.spool.discard(submission.body)
        }
        return results
    }

    /// Throws what ``submit(_:isWanted:)`` would for bad input, without storing anything.
    package func check(_ job: NewJob) throws {
        var job = job
        _ = try resolve(&job, settings: settings)
    }

    /// Checks a job and fills in what the settings say. An exported one was checked when it was first accepted.
    private func resolve(_ job: inout NewJob, settings: QueueSettings) throws -> (Scope, Route) {
        try job.normalize()
        let (scope, route) = try scope(
            of: job.target, job.options, settings: settings, requiresCredential: job.past == nil)
        job.options.expire = job.options.expire ?? route.delivery.expire
        if job.past == nil { try job.options.checkStartsBeforeExpiry(now: traits.clock.source.now) }
        return (scope, route)
    }

    /// Makes all of a submission but its body.
    private func admit(_ job: consuming NewJob) throws -> Submission {
        guard !isStopping else { throw QueueError.stopped }
        let settings = settings
        let (scope, route) = try resolve(&job, settings: settings)
        let hasOwnKey = job.options.key != nil
        if !hasOwnKey { job.options.key = NewJob.makeKey(at: traits.clock.source.now) }
        return Submission(
            scope: scope, method: job.method, path: job.target.path, options: job.options, hasOwnKey: hasOwnKey,
            body: .empty, payload: Payload(headers: job.headers, inlineBody: Data()), past: job.past,
            quota: Quota(
                maxSize: settings.maxSize,
                maxBacklog: route.delivery.maxBacklog.map { ($0, settings.bases(leadingTo: route.url.origin)) },
                group: scope.group))
    }

    func prepare(_ job: NewJob) async throws -> Submission {
        var submission = try admit(job)
        do {
            try await store(job.body, in: &submission)
        } catch {
            noteRefusal(error, of: submission, size: submission.size + (job.body.length ?? submission.quota.maxSize))
            throw error
        }
        return submission
    }

    private func store(_ body: RawBody, in submission: inout Submission) async throws {
        let isLarge = body.length ?? .max > StoredBody.inlineLimit
        let room = isLarge ? try await room(for: submission, length: body.length ?? 0) : Limits.requestBody
        let stored: (body: StoredBody, inline: Data, isTruncated: Bool)
        do {
            stored = try await traits.spool.store(body, limit: room)
        } catch  where error.meansDiskFull {
            throw QueueError.diskFull
        }
        guard !stored.isTruncated else {
            traits.spool.discard(stored.body)
            throw room == Limits.requestBody ? QueueError.bodyTooLarge : .full(maxSize: submission.quota.maxSize)
        }
        (submission.body, submission.payload.inlineBody) = (stored.body, stored.inline)
    }

    /// How much of a large body is worth reading. Throws at once if it is known not to fit.
    private func room(for job: Submission, length: Int) async throws -> Int {
        let (options, scope, maxSize, folder) = (job.options, job.scope, job.quota.maxSize, traits.folder)
        return try await journal.read { ledger in
            // A repeat adds nothing, and a replacement may free as much as it takes.
            if let key = options.key, try !ledger.store.jobs(.key(key, keyspace: scope.keyspace), limit: 1).isEmpty {
                return Limits.requestBody
            }
            let room = maxSize - (options.replace == nil ? try ledger.store.tallies().kept.size : 0)
            guard length <= room else { throw QueueError.full(maxSize: maxSize) }
            let disk = try folder.map(Files.space)
            guard ledger.store.space() != .full, disk.map({ $0.total == 0 || length < $0.free }) ?? true else {
                throw QueueError.diskFull
            }
            return min(room, Limits.requestBody)
        }
    }

    /// Resolves a job's target and credential. A job that names no credential takes its upstream's.
    ///
    /// With `requiresCredential`, one that the job names must exist and be bound to its origin. Otherwise the job is
    /// accepted, and waits for a login.
    func scope(of target: JobTarget, _ options: JobOptions, settings: QueueSettings, requiresCredential: Bool) throws
        -> (Scope, Route)
    {
        let route = try settings.route(to: target, publicOnly: options.publicOnly)
        let identity = try (options.credential ?? route.upstream?.credential).map { name in
            let found = identify(name, route.url.origin)
            if requiresCredential, options.credential != nil {
                guard let found else { throw InputError("there is no credential named \(name.quoted)") }
                guard found.isBound else {
                    throw InputError("the credential \(name.quoted) is not for \(route.url.origin)")
                }
            }
            return found?.identity ?? Identity(name: name)
        }
        let (base, upstream, group) = (target.base, route.upstream?.name, options.group)
        let scope = lastScope.withLock { last in
            if let last, last.isMade(of: base, upstream: upstream, group: group, identity: identity) { return last }
            let new = Scope(base: base, upstream: upstream, group: group, identity: identity)
            last = new
            return new
        }
        return (scope, route)
    }
}
