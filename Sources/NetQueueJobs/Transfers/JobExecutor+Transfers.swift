import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// What the end of a transfer's attempt means beyond its ``Outcome``.
enum TransferEnd: Equatable, Sendable {
    /// The attempt is not spent, and the next may start after this long.
    case continues(after: Duration)
    /// The server's answers have failed the job, so the attempt goes in its history.
    case failed(status: Int?)
    /// The response is the job's purpose, and must not be given up for want of space.
    case downloaded
}

// Runs a transfer's protocol as one attempt, stops it when it is no longer wanted, and says whether it is spent.
extension JobExecutor {
    /// How often a running transfer looks for a cancel that another daemon of a shared store has recorded.
    private static let peerPollInterval = Duration.milliseconds(500)

    func transfer(
        _ job: QueuedJob, payload: Payload?, as request: RawRequest, to target: ResolvedTarget, policy: RetryPolicy,
        maxSize: Int, through executor: any Transport
    ) async -> Result {
        let tracked = transfers.begin(job, payload: payload, traits: committer.traits)
        defer { transfers.end(job.id) }
        let attempt = TransferAttempt(
            job: job, request: request, target: target, policy: policy, maxSize: maxSize, executor: executor,
            committer: committer, tracked: tracked)
        let wakeups = tracked.wakeups()
        var result = await withTaskGroup(of: Result?.self) { group in
            group.addTask { await self.result(of: attempt) }
            group.addTask {
                await waitUntilUnwanted(job.id, wakeups: wakeups)
                return nil
            }
            if committer.traits.peerChanges != nil {
                group.addTask {
                    while (try? await attempt.time.sleep(for: Self.peerPollInterval)) != nil { tracked.wake() }
                    return nil
                }
            }
            var found = Result(outcome: .skipped)
            for await ended in group {
                group.cancelAll()
                found = ended ?? found
            }
            return found
        }
        guard attempt.hasMadeProgress, result.transferEnd == nil, result.handover == nil else { return result }
        switch result.outcome {
        case .unanswered:
            result.transferEnd = .continues(after: .zero)
        case .answered(let status, let retryAfter, let rule)
        where policy.meaning(ofStatus: status, retryAfter: retryAfter, rule: rule) == .retry:
            result.transferEnd = .continues(after: retryAfter ?? .zero)
        default:
            break
        }
        return result
    }

    /// Returns once the job has been cancelled, held, replaced, expired or lost to another daemon, or the queue stops.
    private func waitUntilUnwanted(_ id: JobID, wakeups: AsyncStream<Void>) async {
        var wakeups = wakeups.makeAsyncIterator()
        repeat {
            // A store that cannot be read is no reason to stop. The next checkpoint meets the same fault.
            let isWanted = try? await committer.read { try $0.runningJob(id).map { $0.pendingAction == nil } ?? false }
            if isWanted == false || transfers.isStopping { return }
        } while await wakeups.next() != nil
    }

    private func result(of attempt: TransferAttempt) async -> Result {
        let job = attempt.job
        let policy = attempt.policy
        do {
            guard !attempt.tracked.upload.isDamaged else { throw RecordError.damaged }
            let response: RawResponse
            if let kind = job.options.upload {
                response = try await kind.implementation.run(attempt)
            } else {
                switch try await Download(attempt).run() {
                case .refused(let answer): response = answer
                case .complete(let status, let headers, let body):
                    var result = Result(outcome: .answered(status: status), policy: policy)
                    let summary = QueuedJob.Response(status: status, body: body, isTruncated: false)
                    result.response = (summary, Payload(headers: headers, inlineBody: Data()))
                    result.transferEnd = .downloaded
                    return result
                }
            }
            // A caller that got an error which is worth a retry would have to send all of the body again.
            let hasRetryAfter = response.headers.contains(.retryAfter)
            let meaning = policy.meaning(
                ofStatus: response.status, retryAfter: hasRetryAfter ? .zero : nil, rule: response.rule)
            if meaning == .retry { callers[job.id]?.release() }
            return try await result(of: response, to: attempt.request, of: job, policy: policy)
        } catch {
            return result(of: error, in: attempt)
        }
    }

    private func result(of error: any Error, in attempt: TransferAttempt) -> Result {
        var result = Result(outcome: .skipped, policy: attempt.policy)
        switch error {
        case _ where attempt.tracked.upload.isDamaged:
            result.outcome = .unsendable(.damaged, "its stored request no longer matches its checksum")
        case let failure as TransferFailure:
            result.outcome = .unsendable(failure.reason, failure.note)
            result.transferEnd = .failed(status: failure.status)
        case let postponed as TransferPostponed:
            result.outcome = .unanswered(postponed.cause)
            result.transferEnd = .continues(after: postponed.delay)
        case _ where Task.isCancelled || error is CancellationError:
            // Whoever stopped it, it goes on from its checkpoint, and so spends nothing.
            break
        case let error as RequestError:
            result = self.result(of: error, at: attempt.request.url.origin, policy: attempt.policy)
            // A download that has kept its bytes can use whatever room the budget regains.
            if attempt.job.options.isDownload, attempt.checkpoint.done > 0 { result.budgetWait = nil }
        case is StoreUnavailable, is QueueError:
            result.outcome = .unreachable(.offline, "its progress cannot be stored: \(error)")
        default:
            result.outcome = Outcome(error)
        }
        return result
    }
}

extension UploadKind {
    fileprivate var implementation: any TransferProtocol {
        switch self {
        case .tus: TusUpload()
        case .s3: S3Upload()
        }
    }
}
