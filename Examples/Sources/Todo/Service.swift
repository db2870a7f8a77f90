import NetQueue

// The server's models and endpoints.

struct Todo: Codable, Sendable {
    let id: Int
    let title: String
}

struct TodoError: ServerError {
    let message: String
}

struct LogIn: Endpoint {
    let user: String
    let password: String

    var request: Request<Void> {
        Request(.post, "login") { Body.form(["user": user, "password": password]) }
    }
}

struct ListTodos: Endpoint {
    var request: Request<[Todo]> { Request("todos") }
}

/// A change that is made at once on screen, and on the server when it can be reached.
enum Edit: DurableEndpoint {
    case add(title: String)
    case rename(id: Int, title: String)

    var request: Request<Todo> {
        switch self {
        case .add(let title): Request(.post, "todos") { Body.json(["title": title]) }
        case .rename(let id, let title): Request(.patch, "todos/\(id)") { Body.json(["title": title]) }
        }
    }
}
