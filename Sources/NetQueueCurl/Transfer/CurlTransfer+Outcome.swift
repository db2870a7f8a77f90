internal import CCurl
import NetQueueCore
import NetQueueSystem

// Decides how a transfer ends, from libcurl's result or a missed deadline, and builds its error.
extension CurlTransfer {
    /// Enough for a server that is restarting and then asks for HTTP/1.1. After that the caller's backoff takes over.
    private static let maxResends = 2
    /// About what TCP sends without waiting for an acknowledgement.
    private static let maxUnwatchedUpload = 8 << 10
    /// Longer than most round trips, and shorter than most callers' patience.
    private static let suspectSilenceMilliseconds = 400

    // MARK: libcurl's result

    func lookupDidFinish(with code: CURLcode) {
        loop.preconditionIsCurrent()
        attempt.lookup = .done
        if code.isLookupFailure { end(with: error(CurlFailure(code: code))) } else { attachToCurl() }
    }

    /// Called by the pool with libcurl's result. The transfer ends, waits for a DNS lookup, or starts again.
    func curlDidFinish(with code: CURLcode) {
        loop.preconditionIsCurrent()
        guard case .running(let handle) = phase else { return }
        if let abortError = attempt.abortError {
            end(with: abortError)
        } else if code == CURLE_OK, head.isComplete {
            end(with: nil)
        } else if isResponseWhole(despite: code, on: handle) {
            end(with: nil, keepsConnection: false)
        } else if attempt.sends == 0, attempt.lookup == .wanted || attempt.lookup == .notAsked && code.isLookupFailure {
            // From 8.16 libcurl caches failed lookups too, and only ``HostLookups`` bypasses that.
            awaitLookup(releasing: handle)
        } else if request.transfer.connectsOnly, attempt.hasConnected {
            end(with: nil)
        } else if attempt.hasRefusedAddress, !attempt.hasOpenedSocket {
            end(with: forbiddenAddress)
        } else if attempt.wasConnectionStale {
            restart(releasing: handle)
        } else if mayResend {
            resends += 1
            restart(releasing: handle)
        } else if code == CURLE_HTTP2_STREAM, attempt.trace.hasStreamClosedCleanly {
            // The server answered, but libcurl 7.88 discards whatever it reads together with a stream's reset.
            HTTP1Origins.shared.insert(request.url.origin)
            end(with: error(.connectionLost, "libcurl lost an early HTTP/2 answer; the next request will use HTTP/1.1"))
        } else {
            // A server that speaks only HTTP/2 must not stay out of reach.
            if settings.forcesHTTP1, head.status == 0, attempt.sends > 0 || code == CURLE_SSL_CONNECT_ERROR {
                HTTP1Origins.shared.remove(request.url.origin)
            }
            let failure = error(CurlFailure(code, on: handle))
            if failure.kind == .untrusted { countHandshake() }
            end(with: failure)
        }
    }

    /// Whether the server refused the request in a way that a new connection may fix, and the body can be sent again.
    private var mayResend: Bool {
        guard let refusal = history.refusal, refusal != .clientCertificate, refusal != .proxy else { return false }
        return resends < Self.maxResends && (request.body.isReplayable || upload == nil)
    }

    /// Whether all of the response arrived, so that the failure concerns only the upload or the connection's end.
    private func isResponseWhole(despite code: CURLcode, on handle: EasyHandle) -> Bool {
        guard head.isComplete, !download.hasGap else { return false }
        if let length = download.length { return download.received == length }
        guard download.received >= nq_get_size(handle.pointer, CURLINFO_SIZE_DOWNLOAD_T) else { return false }
        // libcurl 7.88 fails the rest of an upload on a stream that the server ended without error.
        if attempt.trace.stream != nil { return code == CURLE_HTTP2_STREAM && attempt.trace.hasResetComeAlone }
        if head.isChunked { return download.endsWithLastChunk }
        // The body ends with the connection. Many servers leave out TLS's close_notify, which libcurl 8 insists on.
        if attempt.trace.wasClosedWithoutNotify { return true }
        // A server that closes with some of the request unread resets the connection.
        let length = request.body.length ?? .max
        let isUploadUnread = head.status >= 300 || nq_get_size(handle.pointer, CURLINFO_SIZE_UPLOAD_T) < length
        return length > 0 && isUploadUnread && (code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR)
    }

    // MARK: Timeouts

    var timeoutMilliseconds: Int { min(max(request.transfer.timeout, .zero), .longest).milliseconds }

    /// Whether the request body may still be in the kernel's send buffer, where no callback reports its progress.
    var isWatchingUpload: Bool { !head.isComplete && request.body.length ?? .max > Self.maxUnwatchedUpload }

    /// Whether the request went out on a pooled connection a while ago, and nothing of a response has come.
    var isReusedConnectionSilent: Bool {
        !attempt.hasOpenedSocket && !head.hasBegun && attempt.sendStart <= .now - Self.suspectSilenceMilliseconds
    }

    /// Sets the deadline for connecting. Once the request is going out, ``updateDeadline()`` takes over.
    func setDeadline(after time: Duration) {
        deadline = .now + min(max(time, .zero), .longest).milliseconds
        pool?.checkDeadlines(by: deadline)
    }

    func recordProgress() {
        attempt.lastProgress = .now
        updateDeadline()
    }

    /// Moves the deadline to `timeout` after the last progress, or sooner to poll an upload. Returns whether it is
    /// still in the future.
    @discardableResult
    func updateDeadline() -> Bool {
        let now = MonotonicTime.now
        // Once libcurl 7.88 has the whole of an HTTP/2 response it reads no more, not even the reset that ends the
        // upload. So an upload that has stopped by then is not waited for.
        let isAnswered = attempt.trace.stream != nil && download.received == download.length
        deadline = attempt.lastProgress + (isAnswered ? min(timeoutMilliseconds, 1000) : timeoutMilliseconds)
        if isWatchingUpload { deadline = min(deadline, now + min(timeoutMilliseconds / 4 + 1, 1000)) }
        pool?.checkDeadlines(by: deadline)
        return deadline > now
    }

    /// Called by the pool once ``deadline`` has passed.
    func timeOut() {
        loop.preconditionIsCurrent()
        guard case .running(let handle) = phase else {
            let subject = proxy.map { "the DNS lookup of \($0)" } ?? "the DNS lookup"
            return end(with: error(.offline, "\(subject) timed out", cause: proxy == nil ? nil : .proxy))
        }
        if attempt.sends > 0 {
            // Time spent paused does not count. ``resume()`` starts the timeout again.
            if isPaused || isPausedByCaller { return deadline = .never }
            if isUploadStillMoving(on: handle) { return }
            if isResponseWhole(despite: CURLE_OPERATION_TIMEDOUT, on: handle) {
                return end(with: nil, keepsConnection: false)
            }
        }
        let pool = pool
        let isWaitingForServer = attempt.sends > 0 && history.refusal == nil
        end(with: isWaitingForServer ? timeoutError : error(CurlFailure(CURLE_OPERATION_TIMEDOUT, on: handle)))
        // What broke this connection, such as a NAT that dropped its mapping, has probably broken the idle ones too.
        pool?.retireIdleConnections(to: peer)
    }

    /// libcurl and the kernel buffer a body long before a slow link has carried it, so progress is measured by the
    /// bytes that the peer has acknowledged. This also sets the next deadline.
    private func isUploadStillMoving(on handle: EasyHandle) -> Bool {
        guard isWatchingUpload else { return false }
        let bytesGivenToCurl = nq_get_size(handle.pointer, CURLINFO_SIZE_UPLOAD_T)
        let acknowledged = bytesGivenToCurl - (socket.map(nq_unacknowledged_bytes) ?? 0)
        if acknowledged > attempt.acknowledged {
            attempt.acknowledged = acknowledged
            attempt.lastProgress = .now
        }
        return updateDeadline()
    }

    // MARK: Errors

    /// Every error of a started transfer is made here, so that `mayHaveBeenSent` always comes from `history`.
    func error(_ kind: RequestError.Kind, _ message: String, cause: RequestError.Cause? = nil) -> RequestError {
        var error = RequestError(kind, message, request: request, mayHaveBeenSent: history.serverMayHaveActed)
        error.cause = cause
        return error
    }

    func error(_ failure: CurlFailure) -> RequestError {
        if let refusal = history.refusal { return error(refusedBy: refusal) }
        if attempt.sends > 0, !head.isComplete, failure.isHeadTooLarge { return headTooLarge(limit: "libcurl's limit") }
        let (kind, message) = failure.explained(wasSent: attempt.sends > 0)
        if let proxy, attempt.sends == 0, kind != .local, failure.isFault(of: proxy) {
            return error(.offline, failure.explained(for: proxy), cause: .proxy)
        }
        return error(kind, message)
    }

    func error(refusedBy refusal: SendHistory.Refusal) -> RequestError {
        let kind: RequestError.Kind = history.serverMayHaveActed ? .connectionLost : .offline
        switch refusal {
        case .streamRefused:
            return error(kind, "the server refused the HTTP/2 stream, and did not act on it")
        case .goAwayBelowStream:
            return error(kind, "the server closed the HTTP/2 connection before it took the request")
        case .http1Required:
            return error(kind, "the server requires HTTP/1.1, which the next request will use")
        case .clientCertificate:
            let detail = request.transfer.clientCertificate == nil ? "none is set" : attempt.trace.certificateRejection
            let message = "the server refused the client's certificate" + (detail.map { ": \($0)" } ?? "")
            return error(kind, message, cause: .clientCertificate)
        case .proxy:
            return error(
                kind, "\(proxy?.description ?? "the proxy") refused the request with status 407", cause: .proxy)
        }
    }

    /// The server did answer, so the error carries its status if that got through.
    func headTooLarge(limit: String) -> RequestError {
        let answer = head.status >= 200 ? "the server answered \(head.status), but " : ""
        var error = error(.tooLarge, "\(answer)the response's headers are over \(limit)", cause: .headTooLarge)
        if head.status >= 200 { error.response = RawResponse(status: head.status) }
        return error
    }

    var forbiddenAddress: RequestError {
        error(.forbiddenAddress, "the server's address is not public, and this request may only go to public ones")
    }

    private var timeoutError: RequestError {
        let timeout = request.transfer.timeout.roughText
        if head.isComplete, request.transfer.cutsSlowResponse {
            let rate = ResponseBodyBuffer.minimumRate.asByteSize
            return error(.timedOut, "the response came at under \(rate)/s for \(timeout)", cause: .tooSlow)
        }
        let isTrickling = head.hasBegun && !head.isComplete
        return error(.timedOut, isTrickling ? "no answer was complete in \(timeout)" : "nothing moved for \(timeout)")
    }
}

extension CURLcode {
    fileprivate var isLookupFailure: Bool { self == CURLE_COULDNT_RESOLVE_HOST || self == CURLE_COULDNT_RESOLVE_PROXY }
}
