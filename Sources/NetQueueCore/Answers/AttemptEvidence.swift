/// What was seen of one attempt, as far as it bears on whether the request can be sent again without harm.
///
/// ``mayHaveActed`` is the one place that decides that. The transport puts its result for a failure into
/// `RequestError.mayHaveBeenSent`. The queue, at-most-once jobs, the gateway and `Retry` all go by it.
package enum AttemptEvidence: Sendable {
    /// The attempt ended without a complete response.
    case failure(SendHistory)
    /// A response's head arrived. With `followsWrite` it answers the GET that a write was redirected to.
    case answer(status: Int, rule: AnswerRule? = nil, followsWrite: Bool = false)

    /// Whether the server may have acted on the request. It is false only where there is proof that it did not.
    package var mayHaveActed: Bool {
        switch self {
        case .failure(let history):
            return history.hasResponseBegun || history.sendsStarted > history.sendsRefused
        case .answer(let status, let rule, let followsWrite):
            if followsWrite || rule?.means == .delivered { return true }
            if rule?.means == .offline || rule?.means == .login { return false }
            // A 307 or 308 asks for the same request elsewhere. After a 301, 302 or 303 the work may be done.
            return !(status == 307 || status == 308 || status == 511 || (400..<500).contains(status))
        }
    }
}

extension RawResponse {
    package var evidence: AttemptEvidence { .answer(status: status, rule: rule, followsWrite: followsWrite) }
}

/// What a transport saw of one request.
///
///     var history = SendHistory()
///     history.record(.sendStarted)
///     history.record(.refused(.streamRefused))
///     history.serverMayHaveActed  // false
///
/// A request can go out more than once in one call, as when a reused connection turns out to be closed. Each send
/// counts as acted on until a refusal proves otherwise.
package struct SendHistory: Equatable, Sendable {
    /// Proof that a send did not reach the server's application.
    package enum Refusal: CaseIterable, Sendable {
        /// HTTP/2's `REFUSED_STREAM` (RFC 9113, section 8.7).
        case streamRefused
        /// An HTTP/2 `GOAWAY` whose last stream is below the request's (RFC 9113, section 6.8).
        case goAwayBelowStream
        /// HTTP/2's `HTTP_1_1_REQUIRED` (RFC 9113, section 7).
        case http1Required
        /// The server ended the TLS handshake over the client's certificate. Under TLS 1.3 the client has begun to
        /// send by then, but the server never decrypts those bytes.
        case clientCertificate
        /// The proxy did not pass the request on.
        case proxy
    }

    package enum Event: Equatable, Sendable {
        /// A new connection is being made. What follows says nothing about earlier sends.
        case connecting
        /// The request's first byte is about to be written.
        case sendStarted
        /// The server began a response, even an interim one. No refusal can undo that.
        case responseBegan
        case refused(Refusal)
    }

    /// How many times the request has started to go out.
    package private(set) var sendsStarted = 0
    /// What refused the latest send or connection, if anything did.
    package private(set) var refusal: Refusal?

    fileprivate var sendsRefused = 0
    private var canLatestSendBeRefused = false
    fileprivate var hasResponseBegun = false

    package init() {}

    package var serverMayHaveActed: Bool { AttemptEvidence.failure(self).mayHaveActed }

    package mutating func record(_ event: Event) {
        switch event {
        case .connecting:
            canLatestSendBeRefused = false
            refusal = nil
        case .sendStarted:
            sendsStarted += 1
            canLatestSendBeRefused = true
            refusal = nil
        case .responseBegan:
            hasResponseBegun = true
        case .refused(let refusal):
            guard !hasResponseBegun else { return }
            if canLatestSendBeRefused { sendsRefused += 1 }
            canLatestSendBeRefused = false
            self.refusal = refusal
        }
    }
}
