import FoundationEssentials
import NetQueueSystem

/// The step that finds the first of a request's answer rules that matches the response, and sets `response.rule`.
///
/// It sits directly above the transport, so that redirects, cookies, the cache and auth all see what the answer means.
/// An answer that means `offline` is thrown as an error, so that they treat it like any other outage.
struct AnswerRuleStep: Middleware {
    private static let longestStreamDelay = Duration.seconds(1)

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
        // A caller that reads a body of unknown length may be following a stream, which must not be held back.
        let mayBeStream = response.body.length == nil && !request.transfer.cutsSlowResponse
        let timeLimit = mayBeStream ? min(Self.longestStreamDelay, request.transfer.timeout) : request.transfer.timeout
        let recorder = BodyRecorder(response.body, limit: 2 * AnswerRule.bodyLimit, within: timeLimit)
        var copy = response
        copy.body = RawBody(stream: recorder)
        Decompression.decode(&copy, answering: request.method)
        let (decoded, error) = await Self.prefix(of: copy.body)
        response.body = recorder.rewound
        try Task.checkCancellation()

        return try await BlockingExecutor.compute(bytes: decoded.count) {
            try Self.match(rules, with: decoded, endedBy: error)
        }
    }

    private static func match(_ rules: [AnswerRule], with decoded: Data, endedBy error: (any Error)?) throws
        -> AnswerRule?
    {
        // A long or faulty document is read as far as it goes, and text that is not UTF-8 does not end it.
        lazy var document =
            (try? JSON(parsing: decoded)) ?? JSON(parsingStartOf: Data(String(decoding: decoded, as: UTF8.self).utf8))
        if let rule = rules.first(where: { $0.matches(body: decoded) { document } }) { return rule }
        // The status cannot decide for a document that stalled before the value that would have.
        if let error = error as? RequestError, error.kind == .timedOut, let document,
            rules.contains(where: { $0.lacksValue(in: document) })
        {
            throw error
        }
        return nil
    }

    /// The part of a body that rules see, and the error that ended it early. Its reader meets that error again.
    private static func prefix(of body: RawBody) async -> (data: Data, error: (any Error)?) {
        var data = Data()
        do {
            for try await chunk in body {
                data.append(chunk)
                if data.count >= AnswerRule.bodyLimit { break }
            }
            return (data.prefix(AnswerRule.bodyLimit), nil)
        } catch {
            return (data, error)
        }
    }
}
