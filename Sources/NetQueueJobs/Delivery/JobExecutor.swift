import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Makes one attempt at one job: builds its request, sends it through a `RequestExecutor`, and stores the response.
/// It reports an ``Outcome``, from which `Verdict.swift` decides what becomes of the job.
struct JobExecutor: Sendable {
    /// How an attempt went.
    struct Result: Sendable {
        var outcome: Outcome
        var response: (summary: QueuedJob.Response, payload: Payload)?
        var policy = RetryPolicy()
        /// Whether it was stopped by something that every job for its destination would meet too.
        var isDestinationAtFault = false
        /// Whether it shows that no group can reach the job's host through the same upstream.
        var isHostOutOfReach = false
        /// The setting or the party to blame, if the server was not reached.
        var errorCause: RequestError.Cause?
        /// The `Retry-After` of an answer that a rule calls `offline`.
        var offlineFor: Duration?
        /// How long until the budget may have room, if the link held it back and it cannot go on from where it was.
        var budgetWait: Duration?
        var wasIntercepted = false
        /// The caller that is owed this answer, once the outcome is on disk.
        var handover: Handover?
        var transferEnd: TransferEnd?
        /// How many jobs the request held.
        var jobCount = 1
        var repacking: Repacking?
    }

    private struct Unsendable: Error {
        var reason: EndReason
        var note: String
    }

    /// An answer up to this size must be whole before a waiting caller gets it. A larger one streams.
    private static let wholeAnswerLimit = 1 << 20
    /// A larger body may take so long that other jobs should not wait for its answer to learn that the link is back.
    private static let longUpload = 256 << 10

    let committer: GroupCommitter
    let pipeline: JobQueue.Pipeline
    let callers: WaitingCallers
    let portals: PortalCheck.Sightings
    let transfers: TransferTracker
    let packer: RequestPacker

    private var spool: any Spool { committer.traits.spool }

    func attempt(_ job: QueuedJob, payload: Payload?, settings: QueueSettings) async -> Result {
        guard !job.isDamaged else { return Result(outcome: .unsendable(.damaged, "its record is damaged")) }
        guard job.pendingAction == nil || job.isInBatch,
            let target = try? settings.resolve(job.target, publicOnly: job.options.publicOnly)
        else { return Result(outcome: .skipped) }

        let delivery = target.delivery
        let policy = delivery.retry.applying(job.options)
        let redirects = RedirectPolicy.delivering(
            otherOrigins: delivery.redirectOrigins, stoppingAt: policy.ownStatuses)
        // Files are often served from another host, and a GET can follow there without harm.
        let followsAnywhere = job.options.isDownload && job.method == .get && policy.ownStatuses.isEmpty
        let executor = pipeline(job.partition.identity, followsAnywhere ? .browsing : redirects)
        var hasStarted = false
        var earlierPortal: PortalCheck.Signature?
        var packed: PackedRequest?
        do {
            var request = try await request(for: job, payload: payload, to: target, by: delivery)
            if job.response != nil { earlierPortal = try await portal(thatAnswered: job, at: request) }
            request.checkForPortals(portals, at: target.upstream, policy: policy, earlier: earlierPortal)
            if job.options.isTransfer {
                var result = await transfer(
                    job, payload: payload, as: request, to: target, policy: policy, maxSize: settings.maxSize,
                    through: executor)
                result.wasIntercepted = earlierPortal != nil
                return result
            }
            if case let route = target.route, route?.packsRequests == true || job.batch != nil, let payload {
                packed = try await packer.pack(
                    RequestPacker.Attempt(
                        job: job, payload: payload, request: request, target: target, route: route, settings: settings,
                        executor: executor))
                guard let packed else { return Result(outcome: .skipped) }
                request = packed.request
            }
            if request.body.length ?? 0 > Self.longUpload {
                request.transfer.onProgress = transfers.connectionReporter(for: job.id)
            }
            if job.options.atMostOnce {
                guard try await prepareAtMostOnce(job, &request, through: executor) else {
                    return Result(outcome: .skipped)
                }
            }
            try Task.checkCancellation()
            hasStarted = true
            let response = try await executor.send(request)
            if packed != nil { packer.record(isAnswered: true, by: target.url.origin) }
            return try await result(of: response, to: request, of: job, packedAs: packed, policy: policy)
        } catch let error as Unsendable {
            return Result(outcome: .unsendable(error.reason, error.note))
        } catch var error as RequestError {
            if !hasStarted { error.mayHaveBeenSent = false }
            var result = result(of: error, at: target.url.origin, policy: policy)
            // A public-only job goes past the proxy, which may still get the host's other jobs through.
            if job.options.publicOnly, delivery.transfer.proxy?.isEmpty == false { result.isHostOutOfReach = false }
            result.wasIntercepted = earlierPortal != nil || (error.mayHaveBeenSent && job.mayHaveBeenSeen)
            if packed != nil { packer.record(isAnswered: false, by: target.url.origin) }
            // The link has just gone down. The jobs that are still to come should be able to join these.
            if packed?.isUnchecked == true, case .unreachable = result.outcome { result.repacking = .afresh }
            return result
        } catch {
            if hasStarted { return Result(outcome: Outcome(error), policy: policy) }
            return Result(outcome: error is CancellationError ? .skipped : .unreachable(.offline, "\(error)"))
        }
    }

    /// The portal whose answer is stored as the job's response. A GET then tests whether it has gone, also after a restart.
    private func portal(thatAnswered job: QueuedJob, at request: RawRequest) async throws -> PortalCheck.Signature? {
        guard let status = job.response?.status, status == 511 || (300..<400).contains(status) else { return nil }
        let payload = try await committer.read { try $0.store.payload(.response, of: job.id) }
        guard let headers = try? payload?.headers(), headers.contains(PortalCheck.marker) else { return nil }
        return request.suspectedPortal(in: RawResponse(status: status, headers: headers))
    }

    private func request(
        for job: QueuedJob, payload: Payload?, to target: ResolvedTarget, by delivery: DeliverySettings
    ) async throws -> RawRequest {
        if let expiresAt = job.expiresAt, expiresAt <= committer.traits.clock.now, !job.isInBatch {
            throw Unsendable(reason: .expired, note: job.expiryNote)
        }
        var request = RawRequest(job.method, target.url)
        do {
            let payload = try payload.orThrow(RecordError.damaged)
            request.headers = try payload.headers()
            // An upload reads its body in ranges, and checks it as it goes.
            if job.options.upload == nil { request.body = try await spool.load(job.body, from: payload) }
        } catch  where error as? RecordError == .damaged || error is QueueError {
            throw Unsendable(reason: .damaged, note: "its stored request no longer matches its checksum")
        }
        request.headers.append(Header(.idempotencyKey, job.key))
        request.identity = job.partition.identity
        request.cachePolicy = .bypass
        request.transfer = delivery.transfer
        request.transfer.cutsSlowResponse = true
        request.transfer.linkUse = job.partition.linkUse
        request.transfer.keepsPartialBody = job.options.upload == .tus
        request.transfer.reportsUnsentCancellation = true
        if let caller = callers[job.id] { request.transfer.isReadByCaller = { caller.isClaimed } }
        request.answerRules = delivery.answerRules
        request.cacheRules.redirectOrigins = delivery.redirectOrigins
        request.cacheRules.isProbed = target.upstream?.probe != nil
        if let route = target.route {
            request.cacheRules.ignoredQuery = route.ignoredQuery
            if route.getsAreWrites, job.method == .get { request.markAsWrite() }
        }
        if job.options.publicOnly { request.transfer.publicOnly = true }
        if job.hasSections, job.sections.cleanup?.hasLeftOrigin == true { request.leaveOrigin() }
        if job.options.hasParents {
            do {
                try await committer.fillValues(in: &request, options: job.options, bodySize: request.body.length ?? 0)
            } catch let error as InputError {
                throw Unsendable(reason: .dependency, note: error.description)
            }
        }
        return request
    }

    /// An at-most-once job is marked on disk before it is sent. Connecting first keeps an outage from costing writes,
    /// and a crash during one from making the job uncertain.
    private func prepareAtMostOnce(_ job: QueuedJob, _ request: inout RawRequest, through executor: any Transport)
        async throws -> Bool
    {
        request.transfer.usesFreshConnection = true
        _ = try await executor.send(request.connectingOnly)
        return try await committer.write { try $0.markSending(job.id) }
    }

    func result(of error: RequestError, at origin: Origin, policy: RetryPolicy) -> Result {
        var result = Result(outcome: Outcome(error), policy: policy, errorCause: error.cause)
        result.budgetWait = error.budgetWait
        // An answer that a rule calls `offline` may be meant for this job alone, so the next probe is another job.
        let isByRule = error.response?.rule != nil
        result.isHostOutOfReach = error.request?.url.origin == origin && error.kind != .local
        result.isDestinationAtFault = result.isHostOutOfReach && !isByRule
        guard let response = error.response else { return result }
        // The server did answer, and would only give the same oversized head again.
        if error.cause == .headTooLarge { result.policy.maxAttempts = 1 }
        if isByRule { result.offlineFor = retryAfter(in: response) }
        if error.kind == .portal {
            let summary = QueuedJob.Response(status: response.status, body: .empty, isTruncated: false)
            result.response = (summary, Payload(headers: response.headers, inlineBody: Data()))
        }
        return result
    }

    func result(
        of response: RawResponse, to request: RawRequest, of job: QueuedJob, packedAs packed: PackedRequest? = nil,
        policy: RetryPolicy
    )
        async throws -> Result
    {
        var response = response
        let status = response.status
        let outcome = Outcome.answered(status: status, retryAfter: retryAfter(in: response), rule: response.rule)
        var result = Result(outcome: outcome, policy: policy)
        if let packed {
            result.jobCount = packed.count
            result.repacking = packed.repacking(after: response, policy: policy)
        }
        // An answer to several jobs is not one caller's to act on. Their callers get it once it has delivered them.
        if let caller = callers[job.id], result.jobCount == 1, result.repacking == nil,
            await response.readAhead(upTo: Self.wholeAnswerLimit, for: request),
            caller.claim()
        {
            result.handover = (caller, response)
        } else if response.needsLogin, response.rule != nil || !policy.ownStatuses.contains(status) {
            return Result(outcome: .loginNeeded(response.summary, isAnswer: true))
        }

        var stored = (body: StoredBody.empty, inline: Data(), isTruncated: true)
        // A body that streams to its caller cannot be read here as well.
        if result.handover == nil || response.body.data != nil {
            do {
                stored = try await spool.store(response.body, limit: Limits.storedResponse, cutsAtTimeout: true)
            } catch  where error is SystemError || error is StoreUnavailable || result.handover != nil {
                // The server has answered. Losing its body to a full disk is better than sending the job again.
            } catch let error as RequestError where error.kind == .decoding {
                // The same goes for a body that claims a content coding which it does not have.
            } catch var error as RequestError {
                error.mayHaveBeenSent = true
                throw error
            }
        }
        let summary = QueuedJob.Response(status: status, body: stored.body, isTruncated: stored.isTruncated)
        result.response = (summary, Payload(headers: response.headers, inlineBody: stored.inline))
        return result
    }

    private func retryAfter(in response: RawResponse) -> Duration? {
        RetryPolicy.retryAfter(in: response.headers, now: committer.traits.clock.source.now)
    }
}

extension RawRequest {
    /// A request that connects as this one would, and sends nothing.
    var connectingOnly: RawRequest {
        var request = self
        request.method = .head
        request.body = .empty
        request.transfer.connectsOnly = true
        return request
    }

    /// Has the executor check, with a GET of the upstream's `url`, any answer that looks like a captive portal's.
    package mutating func checkForPortals(
        _ sightings: PortalCheck.Sightings, at upstream: Upstream?, policy: RetryPolicy,
        earlier: PortalCheck.Signature? = nil
    ) {
        portalCheck = PortalCheck(
            sightings: sightings, base: upstream?.url(for: "/"), ownStatuses: policy.ownStatuses)
        portalCheck?.earlier = earlier
    }
}
