package dashboard

// Session lets a test hold a cookie that was issued long ago.
var Session = session
