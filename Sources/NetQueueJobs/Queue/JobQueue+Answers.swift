import NetQueueCore

extension JobQueue {
    /// Queues a request, and then waits up to `limit` for the server's answer. The job is on disk either way.
    ///
    /// An answer that is returned, even an error, has ended the job as delivered. Without one the job goes on as any
    /// other. `isConnected` says whether the caller could still be given an answer.
    package func submit(_ job: NewJob, awaitingAnswerFor limit: Duration, isConnected: @escaping @Sendable () -> Bool)
        async throws -> (id: JobID, answer: RawResponse?)
    {
        let submission = try await prepare(job)
        let key = WaitingCallers.Key(keyspace: submission.scope.keyspace, key: submission.options.key)
        let caller = WaitingCaller(destination: settings.destination(of: submission.scope), isConnected: isConnected)
        let isRegistered = callers.add(caller, for: key)
        defer { if isRegistered { callers.remove(key) } }

        let id = try await commit(submission).id
        if await isStalled(submission.scope) { caller.release() }
        let timer = Task(executorPreference: executor) {
            _ = try? await self.wait(for: id, timeout: limit)
            caller.release()
        }
        defer { timer.cancel() }
        if let answer = await caller.answer() { return (id, answer) }
        // The job is safe, so a store that cannot be read now only costs the caller its answer.
        return (id, try? await storedAnswer(of: id, label: job.options.label))
    }

    /// Whether the scope's jobs wait for something that takes longer than a caller should.
    private func isStalled(_ scope: Scope) async -> Bool {
        let activity = await activity(of: [scope])
        return activity.logins[scope.id] != nil || settings.destination(of: scope).map(activity.flow)?.state != .online
    }

    /// The response of a job that was delivered without this caller: before it repeated its key, or by another daemon.
    private func storedAnswer(of id: JobID, label: String?) async throws -> RawResponse? {
        let job = try await job(id)
        guard job.state == .delivered, job.options.label == label, let stored = job.response, !stored.isTruncated
        else { return nil }
        let message = try await message(.response, of: id)
        return RawResponse(status: stored.status, headers: message.headers, body: message.body)
    }
}
