import NetQueueSystem

extension RequestError {
    /// The error for a request that could not be built.
    static func unsendable(because error: any Error) -> any Error {
        switch error {
        case is RequestError, is CancellationError: error
        case is SystemError: RequestError(.local, "\(error)")
        case EncodingError.invalidValue(_, let context):
            RequestError(.invalidRequest, "cannot encode \(context.codingPath.keyPath): \(context.debugDescription)")
        default: RequestError(.invalidRequest, "\(error)")
        }
    }

    /// Fills in what the step that threw did not know. The errors of an app's own middleware pass unchanged.
    static func completing(_ error: any Error, request: RawRequest) -> any Error {
        if error is SystemError || error is InputError {
            return RequestError(.local, "\(error)", request: request, mayHaveBeenSent: true)
        }
        guard var error = error as? RequestError else { return error }
        error.request = error.request ?? request
        return error
    }
}
