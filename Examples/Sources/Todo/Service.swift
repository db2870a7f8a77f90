import NetQueue

// The server's models and endpoints.

struct Todo: Codable, Sendable {
    let id: Int
    let title: String
    let done: Bool
}

struct TodoError: ServerError {
    let message: String
}

struct LogIn: Endpoint {
    let user: String
    let password: String

    var request: Request<Void> {
        Request(.post, "login") {
            Body.form(["user": user, "password": password])
            Invalidates("todos")
        }
    }
}

struct ListTodos: Endpoint {
    var request: Request<[Todo]> { Request("todos") }
}

/// Names a to-do, also one that the server has not given an id yet.
enum TodoID: Codable, Equatable, CustomStringConvertible {
    case known(Int)
    case pending(Placeholder)

    var description: String {
        switch self {
        case .known(let id): id.description
        case .pending(let id): id.description
        }
    }
}

/// A change that is made at once on screen, and on the server when it can be reached.
enum Edit: DurableEndpoint {
    case add(title: String)
    case rename(TodoID, title: String)
    case finish(TodoID)

    var sharedParts: Parts { Parts { Invalidates("todos") } }

    var request: Request<Todo> {
        switch self {
        case .add(let title): Request(.post, "todos") { Body.json(["title": title]) }
        case .rename(let id, let title): Request(.patch, "todos/\(id)") { Body.json(["title": title]) }
        case .finish(let id): Request(.patch, "todos/\(id)") { Body.json(["done": true]) }
        }
    }
}
