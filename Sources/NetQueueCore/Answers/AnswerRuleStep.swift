import FoundationEssentials

/// The step that finds the first of a request's answer rules that matches the response, and sets `response.rule`.
///
/// It sits directly above the transport, so that redirects, cookies, the cache and auth all see what the answer means.
/// An answer that means `offline` is thrown as an error, so that they treat it like any other outage.
struct AnswerRuleStep: Middleware {
    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var request = request
        if request.answerRules.contains(where: \.needsBody) { Decompression.offerOnlyDecodable(in: &request.headers) }
        var response = try await next.send(request)
        guard !request.transfer.connectsOnly else { return response }

        let candidates = request.answerRules.filter { $0.matchesHead(of: response) }
        guard let first = candidates.first else { return response }
        response.rule = first.needsBody ? try await match(candidates, withBodyOf: &response, to: request) : first
        guard response.rule?.means == .offline else { return response }

        var error = RequestError(.offline, response.summary, request: request)
        // One error can reach several readers, so it may only hold a body that is in memory.
        _ = await response.readAhead(upTo: AnswerRule.bodyLimit, for: request)
        response.body = RawBody(response.body.data ?? Data())
        response.headers[.contentLength] = nil
        error.response = response
        throw error
    }

    /// Reads the start of the body, and puts it back for the caller.
    private func match(_ rules: [AnswerRule], withBodyOf response: inout RawResponse, to request: RawRequest)
        async throws -> AnswerRule?
    {
        guard !response.isEndlessStream else { return rules.first { !$0.needsBody } }
        let recorder = BodyRecorder(response.body, limit: 2 * AnswerRule.bodyLimit, within: request.transfer.timeout)
        var copy = response
        copy.body = RawBody(stream: recorder)
        Decompression.decode(&copy, answering: request.method)
        let (decoded, isWhole) = await Self.prefix(of: copy.body)
        response.body = recorder.rewound
        try Task.checkCancellation()

        lazy var document = isWhole ? try? JSON(parsing: decoded) : JSON(parsingStartOf: decoded)
        return rules.first { $0.matches(body: decoded) { document } }
    }

    /// A body that breaks off is judged by what arrived. Its reader meets the error again.
    private static func prefix(of body: RawBody) async -> (data: Data, isWhole: Bool) {
        var data = Data()
        do {
            for try await chunk in body {
                data.append(chunk)
                if data.count > AnswerRule.bodyLimit { return (data.prefix(AnswerRule.bodyLimit), false) }
            }
            return (data, true)
        } catch {
            return (data, false)
        }
    }
}
