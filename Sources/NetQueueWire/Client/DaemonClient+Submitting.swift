import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// The daemon went away during a submission and did not come back, so the job may or may not exist.
package struct SubmissionUnconfirmed: Error, CustomStringConvertible {
    /// Submitting again with this key cannot make a second job.
    package let key: String
    package let socket: String

    package var description: String {
        "the daemon at \(socket.printable) stopped answering, so the job may or may not be queued"
    }
}

extension DaemonClient {
    /// How long `submit` keeps retrying after it loses the daemon. `waitForEnd` waits six times as long.
    package static let restartTimeout = Duration.seconds(10)

    /// Queues a request. If the reply is lost it submits again with the same key, which cannot make a second job.
    package func submit(_ job: NewJob, onProgress: ProgressHandler? = nil) async throws -> Reply<Receipt> {
        var options = job.options
        let key = options.key ?? NewJob.makeKey(at: time.now)
        options.key = key
        try options.validate()
        var request = request(job.method, "/v1/send/\(job.target)")
        request.headers = Headers(job.headers + options.headers)
        request.body = job.body
        request.transfer.onProgress = onProgress
        // The reply waits for the body to be synced, which on a memory card can take a second for each MiB.
        request.transfer.timeout += .seconds((job.body.length ?? 0) >> 20)
        guard job.body.length ?? 0 <= Limits.requestBody else {
            throw InputError("the body is over the limit of \(Limits.requestBody.asByteSize)")
        }

        var deadline: Duration?
        while true {
            do {
                return try await receipt(for: request)
            } catch {
                let isInDoubt = deadline != nil || (error as? DaemonUnreachable)?.mayHaveBeenSent == true
                guard isInDoubt, Self.looksLikeRestart(error) else { throw error }
                let end = deadline ?? time.uptime + Self.restartTimeout
                guard time.uptime < end, job.body.isReplayable else {
                    throw SubmissionUnconfirmed(key: key, socket: socket)
                }
                if deadline != nil { try await time.sleep(for: .milliseconds(100)) }
                deadline = end
            }
        }
    }

    /// Long-polls until the job has ended, or returns it as it is when `timeout` is over. It survives a daemon restart.
    ///
    /// If the first request finds no daemon, this throws at once, unless `justSubmitted` is set.
    package func waitForEnd(
        of id: JobID, timeout: Duration? = nil, justSubmitted: Bool = false, reveal: Bool = false,
        interval: Duration = .seconds(30), onUpdate: (@Sendable (JobView) -> Void)? = nil
    ) async throws -> Reply<JobView> {
        let deadline = time.uptime + (timeout ?? .longest)
        var latest: Reply<JobView>?
        var missingSince: Duration?
        while true {
            do {
                let wait = latest == nil ? nil : min(interval, deadline - time.uptime)
                let reply = try await job(id, wait: wait, reveal: reveal)
                if reply.value.state.hasEnded || time.uptime >= deadline { return reply }
                latest = reply
                missingSince = nil
                onUpdate?(reply.value)
            } catch {
                guard Self.looksLikeRestart(error), justSubmitted || latest != nil else { throw error }
                if let latest, time.uptime >= deadline { return latest }
                let since = missingSince ?? time.uptime
                guard time.uptime < min(deadline, since + Self.restartTimeout * 6) else { throw error }
                missingSince = since
                try await time.sleep(for: .milliseconds(200))
            }
        }
    }

    /// Whether the error could come from a daemon that is restarting: no connection, or a 503.
    private static func looksLikeRestart(_ error: any Error) -> Bool {
        if let error = error as? DaemonUnreachable { return error.cause != .notUnderstood }
        return (error as? DaemonRefusal)?.status == 503
    }

    private func receipt(for request: RawRequest) async throws -> Reply<Receipt> {
        guard request.method == .head else { return try await call(request) }
        // The reply to a HEAD has no body, so only its Location names the job.
        let response = try await send(request)
        guard let id = response.headers[.location]?.fields(separatedBy: "/").last.flatMap(JobID.init) else {
            throw DaemonUnreachable(socket: socket, cause: .notUnderstood)
        }
        let state = response.status == 202 ? .waiting : try await job(id).value.state
        return try decode(WireCoding.encode(Receipt(id: id, state: state)))
    }
}
