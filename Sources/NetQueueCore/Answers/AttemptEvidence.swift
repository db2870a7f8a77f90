/// What was seen of one attempt, as far as it bears on whether the request can be sent again without harm.
package enum AttemptEvidence: Sendable {
    /// A response's head arrived. With `followsWrite` it answers the GET that a write was redirected to.
    case answer(status: Int, rule: AnswerRule? = nil, followsWrite: Bool = false)

    /// Whether the server may have acted on the request. It is false only where there is proof that it did not.
    package var mayHaveActed: Bool {
        switch self {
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
